#include "server/cluster/planner.h"

#include <gtest/gtest.h>

#include <random>

#include "core/settings.h"
#include "tests/support/status_matchers.h"

namespace sherwood {
namespace {

// Servers that do at once what the planner asks.
struct Planned {
  static constexpr uint64_t kMemoryBytes = 1 << 30;

  explicit Planned(uint32_t replicas, size_t servers = 0) {
    state.replicas = replicas;
    state.slots.resize(256);
    Must(state.tables.Put(
        {{.id = 1, .config = Must(Complete(TableConfig{"t", 1}))}}));
    while (living.size() < servers) Add();
    Settle();
  }

  void Add(const std::string& zone = "") {
    ++last_id;
    living.push_back({.server = {.id = last_id,
                                 .life = 1000 * last_id,
                                 .address = std::to_string(last_id),
                                 .zone = zone},
                      .memory_bytes = kMemoryBytes});
  }

  // As if each server's share took so much of its memory.
  void Fill(double fraction) {
    for (Report& report : living)
      report.slot_bytes = static_cast<uint64_t>(
          fraction * kMemoryBytes / static_cast<double>(state.CopiesOn(1)));
  }

  // Returns how many copies it made.
  size_t Settle() {
    size_t copied = 0;
    for (int round = 0; round < 200; ++round) {
      const auto before = state.slots;
      ++state.epoch;
      Plan(living, state);
      state = Must(ClusterState::Decode(state.Encode()));
      for (ClusterState::Placement& slot : state.slots) {
        if (slot.learner.server != 0) {
          slot.copies.push_back(std::exchange(slot.learner, {}));
          ++copied;
        }
        if (state.IsLost(slot)) continue;
        const uint64_t primary = slot.copies[0].server;
        std::erase_if(slot.copies, [&](const ClusterState::Copy& copy) {
          return copy.server != primary &&
                 (copy.server == slot.leaving || !state.Trusts(copy) ||
                  ReportOf(living, primary)->silent.contains(copy.server));
        });
      }
      if (state.slots == before) return copied;
    }
    throw std::runtime_error("it does not settle");
  }

  void ExpectEven() const {
    const double servers = static_cast<double>(living.size());
    const double each =
        256 * std::min<double>(state.replicas, servers) / servers;
    const SlotMap map = state.Map();
    for (uint32_t shard = 0; shard < living.size(); ++shard) {
      EXPECT_NEAR(state.CopiesOn(living[shard].server.id), each, 1);
      EXPECT_NEAR(std::ranges::count(map.owners, shard), 256 / servers, 3);
    }
  }

  ClusterState state;
  std::vector<Report> living;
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
      const size_t had = cluster.state.CopiesOn(leaver->server.id);
      leaver->server.draining = true;
      EXPECT_LE(cluster.Settle(), had + had / 4);
      EXPECT_EQ(cluster.state.CopiesOn(leaver->server.id), 0);
      cluster.living.erase(leaver);
      EXPECT_EQ(cluster.Settle(), 0);
      cluster.ExpectEven();
    }
  }
}

TEST(Planner, WaitsForAllRestartedCopiesUnlessOneIsGoneForGood) {
  for (const std::string fate : {"returns", "abandoned", "new disk"}) {
    Planned cluster(2, 2);
    std::vector<Report> both = std::exchange(cluster.living, {});
    for (Report& report : both) ++report.server.life;
    cluster.living = {both[1]};
    EXPECT_EQ(cluster.Settle(), 0);
    EXPECT_EQ(cluster.state.health().lost, 256);
    EXPECT_EQ(cluster.state.CopiesOn(1) + cluster.state.CopiesOn(2), 512);

    if (fate == "new disk") both[0].server.id = 9;
    if (fate == "abandoned") cluster.state.servers[0].abandoned = true;
    if (fate != "abandoned") cluster.living = both;
    cluster.Settle();
    EXPECT_EQ(cluster.state.health().lost, fate == "new disk" ? 256 : 0)
        << fate;
    EXPECT_EQ(cluster.state.slots[0].electing, fate == "returns");
  }
}

TEST(Planner, RepairsGoRoundAPartialPartition) {
  for (const size_t servers : {3, 4, 5}) {
    Planned cluster(2, servers);
    cluster.living[0].silent = {2};
    cluster.living[1].silent = {1};
    cluster.Settle();
    EXPECT_TRUE(cluster.state.IsRedundant());
    for (const ClusterState::Placement& slot : cluster.state.slots)
      EXPECT_FALSE(slot.IsOn(1) && slot.IsOn(2));
  }
}

TEST(Planner, PutsOutAServerThatReachesOnlyEtcdUnlessItHasALastCopy) {
  for (const uint32_t replicas : {1, 2}) {
    Planned cluster(replicas, 3);
    for (Report& report : cluster.living) {
      const bool is_alone = report.server.id == 1;
      report.silent =
          is_alone ? std::set<uint64_t>{2, 3} : std::set<uint64_t>{1};
      report.standing = Report::StandingOf(is_alone ? 0 : 1, false);
    }
    cluster.Settle();
    EXPECT_EQ(cluster.state.IsUp(1), replicas == 1);
    EXPECT_TRUE(cluster.state.IsRedundant());
  }
}

TEST(Planner, LeavesTrainingRoomAndGivesAServerThatReturnsItsShare) {
  for (const double fill : {0.7, 1.0}) {
    Planned cluster(2, 3);
    cluster.Fill(fill);
    const Report third = cluster.living.back();
    cluster.living.pop_back();
    cluster.Settle();
    EXPECT_NEAR(cluster.state.CopiesOn(1), 171 * std::max(0.9 / fill, 1.0), 2);
    cluster.living.push_back(third);
    cluster.Settle();
    cluster.ExpectEven();
    EXPECT_TRUE(cluster.state.IsRedundant());
  }
}

TEST(Planner, GivesAServerOnlyTheSpillingRowsThatItsDiskHolds) {
  constexpr uint64_t kDiskBytes = 10 * Planned::kMemoryBytes;
  for (const double fill : {0.7, 1.0}) {
    Planned cluster(2, 3);
    cluster.Fill(0.1);
    for (Report& report : cluster.living) {
      report.spill_bytes = kDiskBytes;
      report.slot_spill_bytes = static_cast<uint64_t>(fill * kDiskBytes / 171);
    }
    cluster.Settle();
    Report third = cluster.living.back();
    cluster.living.pop_back();
    cluster.Settle();
    EXPECT_NEAR(cluster.state.CopiesOn(1), 171 * std::max(0.9 / fill, 1.0), 12);
    third.spill_bytes -= kDiskBytes / 32;  // Reports are no closer.
    cluster.living.push_back(third);
    cluster.Settle();
    cluster.ExpectEven();

    cluster.Add();
    cluster.living.back().spill_bytes = kDiskBytes / 10;
    cluster.Settle();
    EXPECT_NEAR(cluster.state.CopiesOn(4), 17.1 * std::max(0.9 / fill, 1.0), 2);
    EXPECT_TRUE(cluster.state.IsRedundant());
  }
}

TEST(Planner, KeepsCopiesInDifferentZonesAndIsEvenWithinEach) {
  std::mt19937_64 random(2);
  for (int round = 0; round < 12; ++round) {
    Planned cluster(2 + round % 2);
    std::map<std::string, std::vector<uint64_t>> zones;
    for (int servers = 0; servers < 7; ++servers) {
      const std::string zone = std::to_string(random() % 3);
      cluster.Add(zone);
      zones[zone].push_back(cluster.last_id);
      cluster.Settle();
      for (const ClusterState::Placement& slot : cluster.state.slots) {
        std::set<std::string> used;
        for (const ClusterState::Copy& copy : slot.copies)
          used.insert(cluster.state.Find(copy.server)->zone);
        ASSERT_EQ(used.size(), std::min(slot.copies.size(), zones.size()));
      }
      for (const auto& [name, ids] : zones)
        EXPECT_NEAR(cluster.state.CopiesOn(ids.front()),
                    cluster.state.CopiesOn(ids.back()), 1);
    }
  }
}

}  // namespace
}  // namespace sherwood
