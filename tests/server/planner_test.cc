#include "server/cluster/planner.h"

#include <gtest/gtest.h>

#include <random>

#include "core/settings.h"
#include "tests/support/status_matchers.h"

namespace sherwood {
namespace {

// Servers that do at once what the planner asks.
struct Planned {
  explicit Planned(uint32_t replicas) {
    state.replicas = replicas;
    state.slots.resize(256);
    Must(state.tables.Put(
        {{.id = 1, .config = Must(Complete(TableConfig{"t", 1}))}}));
  }

  void Add() {
    ++last_id;
    living.push_back({last_id, last_id, std::to_string(last_id)});
  }

  // Returns how many copies it made.
  size_t Settle() {
    size_t copied = 0;
    for (int round = 0; round < 200; ++round) {
      const auto before = state.slots;
      ++state.epoch;
      Plan(living, unfit, state);
      state = Must(ClusterState::Decode(state.Encode()));
      if (state.slots == before) return copied;
      for (ClusterState::Placement& slot : state.slots) {
        if (slot.learner.server == 0) continue;
        slot.copies.push_back(std::exchange(slot.learner, {}));
        ++copied;
      }
    }
    throw std::runtime_error("it does not settle");
  }

  void ExpectEven() const {
    const double servers = static_cast<double>(living.size());
    const double each =
        256 * std::min<double>(state.replicas, servers) / servers;
    const SlotMap map = state.Map();
    for (uint32_t shard = 0; shard < living.size(); ++shard) {
      EXPECT_NEAR(state.CopiesOn(living[shard].id), each, 1);
      EXPECT_NEAR(std::ranges::count(map.owners, shard), 256 / servers, 3);
    }
  }

  ClusterState state;
  std::vector<ClusterState::Server> living;
  std::set<uint64_t> unfit;
  uint64_t last_id = 0;
};

TEST(Planner, SpreadsCopiesEvenlyAndMovesOnlyWhatItMust) {
  std::mt19937_64 random(1);
  for (const uint32_t replicas : {1, 2, 3}) {
    Planned cluster(replicas);
    for (int servers = 0; servers < 8; ++servers) {
      cluster.Add();
      const size_t copied = cluster.Settle();
      EXPECT_EQ(copied, cluster.state.CopiesOn(cluster.last_id));
      cluster.ExpectEven();
    }
    while (cluster.living.size() > replicas) {
      const auto leaver = cluster.living.begin() +
                          static_cast<long>(random() % cluster.living.size());
      const size_t had = cluster.state.CopiesOn(leaver->id);
      std::ranges::find(cluster.state.servers, leaver->id,
                        &ClusterState::Server::id)
          ->draining = true;
      EXPECT_LE(cluster.Settle(), had + had / 4);
      EXPECT_EQ(cluster.state.CopiesOn(leaver->id), 0);
      cluster.living.erase(leaver);
      EXPECT_EQ(cluster.Settle(), 0);
      cluster.ExpectEven();
    }
  }
}

TEST(Planner, KeepsTheLastCopiesAndTrustsARestartedOneOnlyAlone) {
  Planned cluster(2);
  cluster.Add();
  cluster.Add();
  cluster.Settle();
  const auto both = std::exchange(cluster.living, {});
  cluster.Add();
  EXPECT_EQ(cluster.Settle(), 0);
  EXPECT_EQ(cluster.state.health().lost, 256);

  cluster.living = both;
  ++cluster.living[0].life;
  for (const ClusterState::Server& primary : {both[1], both[0]}) {
    cluster.Settle();
    for (const ClusterState::Placement& slot : cluster.state.slots) {
      ASSERT_EQ(slot.copies.size(), 2);
      EXPECT_EQ(slot.copies[0].server, primary.id);
    }
    cluster.living.pop_back();  // It was dead all along.
  }
}

TEST(Planner, RepairsAroundAServerThatIsUnfit) {
  Planned cluster(2);
  for (int servers = 0; servers < 3; ++servers) cluster.Add();
  cluster.unfit = {2};
  cluster.Settle();
  EXPECT_EQ(cluster.state.CopiesOn(2), 0);
  EXPECT_EQ(cluster.state.health().exposed, 0);
}

}  // namespace
}  // namespace sherwood
