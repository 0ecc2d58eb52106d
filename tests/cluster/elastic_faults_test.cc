// Seeded faults against real processes. SHERWOOD_TEST_FAULTS and
// SHERWOOD_TEST_SEED make a longer round, or another.

#include "tests/support/elastic_cluster.h"

namespace sherwood {
namespace {

uint64_t NumberIn(const char* variable, uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

class Faults {
 public:
  Faults(ElasticCluster& cluster, uint64_t seed)
      : cluster_(cluster), random_(seed) {}

  // Each kind comes once in a round of nine. Few wait for the last one's moves.
  void Next() {
    if (deck_.empty()) {
      deck_ = {&Faults::Kill,           &Faults::KillTwo,
               &Faults::Pause,          &Faults::Add,
               &Faults::Drain,          &Faults::CutOff,
               &Faults::CutOffFromEtcd, &Faults::LoseDisk,
               &Faults::StallEtcd};
      std::ranges::shuffle(deck_, random_);
    }
    (this->*deck_.back())(PickServer());
    deck_.pop_back();
  }

 private:
  std::vector<size_t> Running() {
    std::vector<size_t> running;
    for (size_t i = 0; i < cluster_.size(); ++i) {
      if (cluster_[i].running()) running.push_back(i);
    }
    return running;
  }

  size_t PickServer() {
    const std::vector<size_t> running = Running();
    return running[random_() % running.size()];
  }

  // Half outlast a lease.
  void Wait() {
    std::this_thread::sleep_for(std::chrono::milliseconds(
        random_() % 2 == 0 ? random_() % 500 : 3000 + random_() % 1000));
  }

  void Kill(size_t i) {
    cluster_.Stop(i, SIGKILL);
    Wait();
    cluster_.Start(i);
  }

  void KillTwo(size_t i) {
    cluster_.Stop(i, SIGKILL);
    Kill(PickServer());
    cluster_.Start(i);
  }

  void Pause(size_t i) {
    kill(cluster_[i].process->pid(), SIGSTOP);
    Wait();
    kill(cluster_[i].process->pid(), SIGCONT);
  }

  void Add(size_t i) {
    if (Running().size() >= 5) return Drain(i);
    for (size_t stopped = 0; stopped < cluster_.size(); ++stopped) {
      if (!cluster_[stopped].running()) return cluster_.Start(stopped);
    }
    cluster_.Add();
  }

  void Drain(size_t i) {
    if (Running().size() <= 3) Add(i);
    const Admin admin = cluster_.Connect().admin();
    // It may have yet to join again.
    WaitUntil([&] { return admin.Drain(cluster_[i].address()).ok(); });
    cluster_.Stop(i, SIGKILL);
  }

  void CutOff(size_t i) {
    cluster_[i].front.cut = true;
    cluster_[i].to_etcd.cut = random_() % 2 == 0;
    Wait();
    cluster_[i].front.cut = cluster_[i].to_etcd.cut = false;
  }

  // Clients still reach it when it has been replaced.
  void CutOffFromEtcd(size_t i) {
    cluster_[i].to_etcd.cut = true;
    std::this_thread::sleep_for(std::chrono::seconds(4));
    cluster_[i].to_etcd.cut = false;
  }

  void LoseDisk(size_t i) {
    cluster_.AwaitSettled();
    cluster_.ExpectAlike();
    cluster_.Stop(i, SIGKILL);
    std::filesystem::remove_all(cluster_.data_dir(i));
    cluster_.Start(i);
  }

  void StallEtcd(size_t) {
    const bool pauses = random_() % 2 == 0;
    if (pauses) kill(cluster_.etcd->pid(), SIGSTOP);
    if (!pauses) cluster_.etcd->Stop(SIGKILL);
    Wait();
    if (pauses) kill(cluster_.etcd->pid(), SIGCONT);
    if (!pauses) cluster_.StartEtcd();
  }

  ElasticCluster& cluster_;
  std::mt19937_64 random_;
  std::vector<void (Faults::*)(size_t)> deck_;
};

class ElasticFaults : public testing::TestWithParam<uint32_t> {};

TEST_P(ElasticFaults, LoseAndRepeatNothing) {
  // Moves are slow, and snapshots frequent, so that faults fall among them.
  ElasticCluster cluster({.replicas = GetParam(),
                          .flags = {"--move-rate=1MiB", "--log-limit=2MiB"}});
  CountingWorkers apart(cluster, "apart", 3);
  CountingWorkers in_step(cluster, "in-step", 2, /*in_step=*/true);
  Faults faults(cluster, NumberIn("SHERWOOD_TEST_SEED", 1) + GetParam());
  for (uint64_t left = NumberIn("SHERWOOD_TEST_FAULTS", 9);
       left > 0 && !HasFailure(); --left) {
    faults.Next();
    if (left % 3 == 0) apart.AwaitProgress();
  }
  cluster.AwaitSettled();
  apart.StopAndCheck();
  in_step.StopAndCheck();
  cluster.ExpectAlike();
  std::cout << apart.pushes() << " pushes, and " << in_step.pushes()
            << " in steps\n";
}

INSTANTIATE_TEST_SUITE_P(Replicas, ElasticFaults, testing::Values(2, 3));

}  // namespace
}  // namespace sherwood
