#include "tests/simulation/faults.h"

#include <spdlog/spdlog.h>

#include "tests/simulation/followers.h"

namespace sherwood::simulation {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kEndlessBytes = uint64_t{1} << 50;

// Half outlast a lease.
void Last() { SleepFor(OneIn(2) ? Between(0s, 1s) : Between(2s, 9s)); }

NetworkFault::Kind AnyCut() {
  return static_cast<NetworkFault::Kind>(Below(NetworkFault::kLossy));
}

NetworkFault::Affects Joining(const Machine& one, const Machine& other) {
  return [&](const Machine& caller, const Machine& callee) {
    return std::minmax({&caller, &callee}) == std::minmax({&one, &other});
  };
}

NetworkFault::Affects Touching(const Machine& machine,
                               const Machine* except = nullptr) {
  return [&machine, except](const Machine& caller, const Machine& callee) {
    return (&caller == &machine || &callee == &machine) && &callee != except;
  };
}

}  // namespace

std::vector<Faults::Fault> Faults::Overlapping() const {
  const auto durability = world_.shape.durability;
  const bool has_disk = durability.has_value();
  const bool spills = world_.shape.spills;
  return {
      {"kill", &Faults::Kill, has_disk},
      {"kill", &Faults::Kill, has_disk},
      {"power loss", &Faults::LosePower, durability == DurabilityMode::kFsync},
      {"crash amid spilling", &Faults::CrashAmidSpilling, spills},
      {"crash amid spilling", &Faults::CrashAmidSpilling, spills},
      {"crash amid spilling", &Faults::CrashAmidSpilling, spills},
      {"SIGTERM", &Faults::Terminate, has_disk},
      {"pause", &Faults::Pause},
      {"partition", &Faults::CutOff},
      {"one-way partition", &Faults::CutOneWay},
      {"partial partition", &Faults::CutPair},
      {"cut from etcd", &Faults::CutFromEtcd},
      {"cut from trainers", &Faults::CutFromTrainers},
      {"lost messages", &Faults::LoseMessages},
      {"late messages", &Faults::DelayMessages},
      {"hung disk", &Faults::HangDisk, has_disk},
      {"full disk", &Faults::FillDisk, has_disk},
      {"full memory", &Faults::FillMemory},
      {"clock step", &Faults::StepClock},
      {"etcd down", &Faults::StallEtcd},
      {"etcd full", &Faults::FillEtcd}};
}

std::vector<Faults::Fault> Faults::OfFollowers() {
  return {{"kill", &Faults::Kill},
          {"SIGTERM", &Faults::Terminate},
          {"pause", &Faults::Pause},
          {"partition", &Faults::CutOff},
          {"partial partition", &Faults::CutPair},
          {"lost messages", &Faults::LoseMessages},
          {"late messages", &Faults::DelayMessages},
          {"full memory", &Faults::FillMemory}};
}

std::vector<Faults::Fault> Faults::Trials() const {
  const Shape& shape = world_.shape;
  const bool has_copies = shape.replicas > 1;
  const bool has_disk = shape.durability.has_value();
  return {
      {"lost server", &Faults::TryLosingAServer, has_copies},
      {"lost isolated server", &Faults::TryLosingAnIsolatedServer, has_copies},
      {"lost log tail", &Faults::TryLosingALogsTail, has_copies && has_disk},
      {"rolling restart", &Faults::TryARollingRestart,
       has_copies || has_disk || !shape.fills_memory},
      {"lasting hung disk", &Faults::TryAHungDisk, has_copies && has_disk},
      {"lasting hung reads", &Faults::TryHungReads, has_copies && shape.spills},
      {"lasting full disk", &Faults::TryAFullDisk, has_copies && has_disk},
      {"lasting partial partition", &Faults::TryAPartialPartition,
       shape.hosts > shape.replicas && has_copies && !shape.fills_memory},
      {"drain", &Faults::TryADrain, !shape.fills_memory},
      {"forgetful etcd", &Faults::TryAForgetfulEtcd},
      {"forgetful etcd and a death", &Faults::TryAForgetfulEtcdAndADeath,
       has_copies || has_disk}};
}

void Faults::Next() {
  const bool is_trial = OneIn(8);
  if (is_trial) Settle();
  Begin(is_trial ? Trials() : Overlapping(), AnyHost());
  for (Host& follower : world_.followers) {
    if (OneIn(3)) Begin(OfFollowers(), follower);
  }
  is_trial ? Settle()
           : SleepFor(OneIn(3) ? Between(0s, 100ms) : Between(0s, 4s));
}

void Faults::Begin(std::vector<Fault> faults, Host& host) {
  std::erase_if(faults, [](const Fault& fault) { return !fault.is_possible; });
  const Fault fault = faults[Below(faults.size())];
  running_.push_back(Spawn(CurrentProcess(), [this, fault, &host] {
    spdlog::warn("begins: {}, {}", fault.name, host.machine.name);
    (this->*fault.run)(host);
    spdlog::warn("ends: {}, {}", fault.name, host.machine.name);
  }));
}

void Faults::Settle() {
  for (Fiber* fault : std::exchange(running_, {})) Join(fault);
  // By then each call that a fault has swallowed has timed out.
  const Duration calm = Elapsed() + 3500ms;
  ExpectTraining("no fault", 90s);
  // It must stay so for long enough that every log is synced.
  Duration unsettled = Elapsed();
  Expect(world_, "the cluster to regain its copies", 90s, [&] {
    if (!world_.IsSettled()) unsettled = Elapsed();
    return Elapsed() > std::max(calm, unsettled + 1200ms);
  });
  trainers_.HoldDuring([&] { ExpectFollowersToCatchUp(world_); });
  if (OneIn(2)) backup_ = world_.etcd.data();
}

Host& Faults::AnyHost() { return world_.hosts[Below(world_.hosts.size())]; }

Host& Faults::AnotherHost(const Host& host) {
  Host& other = AnyHost();
  return &other != &host ? other : AnotherHost(host);
}

void Faults::ExpectTraining(const std::string& despite, Duration time) {
  Expect(world_, "training to go on, with " + despite, time,
         [&, now = Elapsed()] { return trainers_.HaveAllPushedSince(now); });
}

void Faults::Kill(Host& host) {
  host.Kill();
  Last();
  host.Start();
}

void Faults::LosePower(Host& host) {
  host.LosePower();
  Last();
  host.Start();
}

// It strikes around a step of spilling, of cleaning or of a snapshot. Half the
// time the other servers die too, so that what it recovers is served again.
void Faults::CrashAmidSpilling(Host& host) {
  constexpr std::pair<Disk::Change, const char*> kSteps[] = {
      {Disk::kWrite, "/data/cold/"},      {Disk::kSync, "/data/cold/"},
      {Disk::kRemove, "/data/cold/"},     {Disk::kWrite, "/data/snapshot-"},
      {Disk::kRename, "/data/snapshot-"}, {Disk::kRemove, "/data/snapshot-"}};
  const auto [change, prefix] = kSteps[Below(std::size(kSteps))];
  host.disk().Await(change, prefix, Elapsed() + 8s);
  SleepFor(Between(0s, OneIn(2) ? 100us : 8ms));
  const bool loses_power =
      world_.shape.durability == DurabilityMode::kFsync && !OneIn(4);
  const bool strikes_all = OneIn(2);
  std::vector<Host*> struck;
  for (Host& each : world_.hosts) {
    if (&each != &host && !strikes_all) continue;
    loses_power ? each.LosePower() : each.Kill();
    struck.push_back(&each);
  }
  Last();
  for (Host* each : struck) each->Start();
}

void Faults::Terminate(Host& host) {
  host.Terminate();
  Last();
  host.Start();
}

void Faults::Pause(Host& host) {
  Process& process = host.process();
  process.Pause();
  Last();
  process.Resume();
}

void Faults::CutOff(Host& host) {
  const NetworkFault cut(
      AnyCut(),
      Touching(host.machine, OneIn(2) ? &world_.etcd.machine : nullptr));
  Last();
}

void Faults::CutOneWay(Host& host) {
  const NetworkFault cut(
      AnyCut(),
      [&, inward = OneIn(2)](const Machine& caller, const Machine& callee) {
        return &(inward ? callee : caller) == &host.machine &&
               &callee != &world_.etcd.machine;
      });
  Last();
}

void Faults::CutPair(Host& host) {
  const NetworkFault cut(AnyCut(),
                         Joining(host.machine, AnotherHost(host).machine));
  Last();
}

// Trainers still reach it when it has been replaced, and it may not hear so
// from the other servers either.
void Faults::CutFromEtcd(Host& host) {
  const NetworkFault cut(AnyCut(), Joining(host.machine, world_.etcd.machine));
  const auto is_cut = [&, is_mute = OneIn(4), is_deaf = !OneIn(4)](
                          const Machine& caller, const Machine& callee) {
    return &caller == &host.machine ? is_mute
                                    : &callee == &host.machine && is_deaf &&
                                          &caller != &world_.trainer_machine;
  };
  const NetworkFault more(AnyCut(), is_cut);
  Last();
}

void Faults::CutFromTrainers(Host& host) {
  const NetworkFault cut(AnyCut(),
                         Joining(host.machine, world_.trainer_machine));
  Last();
}

void Faults::LoseMessages(Host& host) {
  const NetworkFault lossy(NetworkFault::kLossy, Touching(host.machine));
  Last();
}

void Faults::DelayMessages(Host& host) {
  const NetworkFault slow(NetworkFault::kSlow, Touching(host.machine));
  Last();
}

void Faults::HangDisk(Host& host) {
  host.disk().Hang();
  Last();
  host.disk().Thaw();
}

void Faults::FillDisk(Host& host) {
  host.disk().contents().LeaveFree(OneIn(2) ? 0 : Below(512 << 10));
  Last();
  host.disk().contents().LeaveFree(kEndlessBytes);
}

void Faults::FillMemory(Host& host) {
  ++host.squeezes;
  Last();
  --host.squeezes;
}

void Faults::StepClock(Host& host) {
  Machine& machine = OneIn(4) ? world_.trainer_machine : host.machine;
  machine.clock_error = OneIn(2) ? Between(-3h, 3h) : Between(-5s, 5s);
}

void Faults::StallEtcd(Host&) {
  FakeEtcd& etcd = world_.etcd;
  if (OneIn(2)) {
    etcd.process.Pause();
    Last();
    return etcd.process.Resume();
  }
  const NetworkFault down(NetworkFault::kRefuses, Touching(etcd.machine));
  Last();
  etcd.Restore(etcd.data());
}

void Faults::FillEtcd(Host&) {
  world_.etcd.is_full = true;
  Last();
  world_.etcd.is_full = false;
}

void Faults::TryLosingAServer(Host& host) {
  host.ReplaceDisk();
  OneIn(2) ? ExpectTraining("a dead server", 6s) : Last();
  host.Start();
}

void Faults::TryLosingAnIsolatedServer(Host& host) {
  {
    const NetworkFault cut(
        OneIn(2) ? NetworkFault::kRefuses : NetworkFault::kDropsRequests,
        Touching(host.machine, &world_.etcd.machine));
    // A health check on its own machine still reaches it.
    Spawn(host.process(), [&] {
      for (int i = 0; i < 12; ++i, SleepFor(1s))
        DescribeServers(AddressOf(host.machine), {.timeout = 100ms})
            .IgnoreError();
    });
    OneIn(2) ? ExpectTraining("an isolated server", 12s) : Last();
    host.ReplaceDisk();
  }
  host.Start();
}

// All stop, one of them by a loss of power, and they start in any order.
void Faults::TryLosingALogsTail(Host& host) {
  host.LosePower();
  for (Host& other : world_.hosts) other.Kill();
  std::vector<Fiber*> starts;
  starts.reserve(world_.hosts.size());
  for (Host& each : world_.hosts)
    starts.push_back(Spawn(CurrentProcess(), [&] { Kill(each); }));
  for (Fiber* start : starts) Join(start);
}

void Faults::TryARollingRestart(Host&) {
  for (Host& host : world_.hosts) {
    host.Terminate();
    SleepFor(Between(0s, 2s));
    host.Start();
    Expect(world_, host.machine.name + " to be ready", 60s, [&] {
      return host.node() != nullptr && host.node()->CheckReady().ok();
    });
  }
}

void Faults::TryAHungDisk(Host& host) {
  host.disk().Hang();
  ExpectTraining("a hung disk", 10s);
  host.disk().Thaw();
}

// The log shows nothing of it.
void Faults::TryHungReads(Host& host) {
  host.disk().HangReads(true);
  SleepFor(2s);
  ExpectTraining("hung reads", 10s);
  host.disk().HangReads(false);
}

void Faults::TryAFullDisk(Host& host) {
  host.disk().contents().LeaveFree(OneIn(2) ? 0 : Below(256 << 10));
  SleepFor(2s);
  ExpectTraining("a full disk", 10s);
  host.disk().contents().LeaveFree(kEndlessBytes);
}

void Faults::TryAPartialPartition(Host& host) {
  const NetworkFault cut(AnyCut(),
                         Joining(host.machine, AnotherHost(host).machine));
  SleepFor(8s);
  Expect(world_, "repairs to go round a partition", 20s, [&] {
    const SharedState state = world_.state();
    return state->IsRedundant() && state->health().moving == 0;
  });
  ExpectTraining("a partial partition", 5s);
}

void Faults::TryADrain(Host& host) {
  Join(Spawn(world_.trainer_process, [&] {
    const absl::Status status =
        trainers_.admin().Drain(AddressOf(host.machine));
    if (!status.ok()) Fail("drain: " + status.ToString());
  }));
  host.ReplaceDisk();
  host.Start();
}

void Faults::TryAForgetfulEtcdAndADeath(Host& host) {
  host.Kill();
  world_.etcd.Restore({});
  Spawn(CurrentProcess(), [&] {
    SleepFor(1s);
    Kill(host);
  });
  SleepFor(11s);
  Join(Spawn(world_.trainer_process, [&] {
    const absl::Status status =
        trainers_.admin().Abandon(AddressOf(host.machine));
    if (!status.ok()) Fail("abandon: " + status.ToString());
  }));
}

void Faults::TryAForgetfulEtcd(Host&) {
  world_.etcd.Restore(OneIn(2) ? backup_ : FakeEtcd::Data());
  SleepFor(500ms);
}

}  // namespace sherwood::simulation
