#pragma once

#include "tests/simulation/trainers.h"

namespace sherwood::simulation {

// Does harm to a world.
//
// Most faults destroy nothing that has been acknowledged, so any number of them
// may overlap. A *trial* is a fault that does destroy something, or that has a
// promise of its own to check. It begins once the cluster has settled.
class Faults {
 public:
  Faults(World& world, Trainers& trainers)
      : world_(world), trainers_(trainers) {}

  // Begins a fault, or runs a whole trial.
  void Next();
  // Waits for the faults to end, and then for the cluster to settle and for
  // its followers to catch up.
  void Settle();

 private:
  struct Fault {
    const char* name;
    void (Faults::*run)(Host& host);
    bool is_possible = true;
  };

  std::vector<Fault> Overlapping() const;
  static std::vector<Fault> OfFollowers();
  std::vector<Fault> Trials() const;
  // Begins one of those that are possible.
  void Begin(std::vector<Fault> faults, Host& host);
  Host& AnyHost();
  Host& AnotherHost(const Host& host);
  void ExpectTraining(const std::string& despite, Duration time);

  void Kill(Host& host);
  void LosePower(Host& host);
  void CrashAmidSpilling(Host& host);
  void Terminate(Host& host);
  void Pause(Host& host);
  void CutOff(Host& host);
  void CutOneWay(Host& host);
  void CutPair(Host& host);
  void CutFromEtcd(Host& host);
  void CutFromTrainers(Host& host);
  void LoseMessages(Host& host);
  void DelayMessages(Host& host);
  void HangDisk(Host& host);
  void FillDisk(Host& host);
  void FillMemory(Host& host);
  void StepClock(Host& host);
  void StallEtcd(Host& host);
  void FillEtcd(Host& host);

  void TryLosingAServer(Host& host);
  void TryLosingAnIsolatedServer(Host& host);
  void TryLosingALogsTail(Host& host);
  void TryARollingRestart(Host& host);
  void TryAHungDisk(Host& host);
  void TryHungReads(Host& host);
  void TryAFullDisk(Host& host);
  void TryAPartialPartition(Host& host);
  void TryADrain(Host& host);
  void TryAForgetfulEtcd(Host& host);
  void TryAForgetfulEtcdAndADeath(Host& host);

  World& world_;
  Trainers& trainers_;
  std::vector<Fiber*> running_;
  FakeEtcd::Data backup_;
};

}  // namespace sherwood::simulation
