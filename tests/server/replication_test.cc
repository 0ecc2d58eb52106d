#include <gtest/gtest.h>

#include "tests/server/shard_helpers.h"
#include "tests/support/replica_set.h"
#include "tests/support/threads.h"

namespace sherwood {
namespace {

class Replicas : public testing::Test, public ReplicaSet {
 protected:
  Replicas() : ReplicaSet(3) {
    for (int i = 0; i < 3; ++i) Add();
    Settle();
  }

  void Settle() {
    for (int round = 0; round < 12; ++round) {
      Decide();
      ExchangeAll();
    }
    ASSERT_TRUE(state().IsRedundant());
  }

  void ExchangeAll() {
    for (size_t from = 0; from < size(); ++from) {
      for (size_t to = 0; to < size(); ++to) Exchange(from, to);
    }
  }

  // The server that has this place among the copies of the key's slot.
  size_t Holder(size_t place) const {
    return state().slots[SlotOf(kKey, kSlots)].copies[place].server - 1;
  }

  // What becomes of the write's commit.
  std::shared_ptr<std::optional<absl::Status>> Push(size_t i, WriteId id = {}) {
    const Written written = AddOne(i, kKey, id);
    EXPECT_TRUE(written.failures.empty());
    auto result = std::make_shared<std::optional<absl::Status>>();
    (*this)[i].replication.Commit(
        written.map_epoch, written.applied,
        [result](const absl::Status& status) { *result = status; });
    return result;
  }

  void Promote(size_t place) {
    Edit([&](ClusterState& state) {
      state.slots[SlotOf(kKey, kSlots)].BeginTerm(state.epoch, place);
    });
  }

  float CountOn(size_t i) {
    TestShard& shard = (*this)[i].shard;
    RowBatch row;
    Must(shard.cell(SlotOf(kKey, kSlots), *Must(shard.catalog().Find(1))->rows)
             .ReadRows({&kKey, 1}, row));
    return row.keys.empty() ? 0 : *Row{row.rows.data()}.weights();
  }

  static constexpr Key kKey = 7;
};

TEST_F(Replicas, AWriteIsCommittedOnceEveryCopyHasIt) {
  const auto committed = Push(Holder(0));
  Exchange(Holder(0), Holder(1));
  EXPECT_FALSE(*committed);
  Exchange(Holder(0), Holder(2));
  EXPECT_EQ(*committed, absl::OkStatus());
  EXPECT_EQ(CountOn(Holder(2)), 1);
}

TEST_F(Replicas, APrimaryThatHasNotHeardOfItsSuccessorCommitsNothing) {
  const size_t old = Holder(0);
  Promote(1);
  Tell(Holder(2));
  const auto committed = Push(old);
  ExchangeAll();
  EXPECT_FALSE(*committed);
  Tell(old);
  EXPECT_FAILS(committed->value_or(absl::OkStatus()), kUnavailable,
               "the cluster changed");
}

TEST_F(Replicas, ANewPrimaryTakesWhatASecondaryHasMoreAndKnowsItsRetry) {
  const WriteId id = {5, SystemMicros()};
  Push(Holder(0), id);
  Exchange(Holder(0), Holder(2));
  Promote(1);
  for (size_t i = 0; i < size(); ++i) Tell(i);
  EXPECT_FALSE(AddOne(Holder(0), kKey, id).failures.empty());
  for (int round = 0; round < 3; ++round) Exchange(Holder(0), Holder(2));
  Exchange(Holder(0), Holder(1));
  EXPECT_EQ(*Push(Holder(0), id), absl::OkStatus());
  for (size_t i = 0; i < size(); ++i) EXPECT_EQ(CountOn(i), 1);
}

TEST_F(Replicas, AServerThatIsCutOffRemovesNoCopy) {
  const size_t primary = Holder(0);
  for (const bool is_cut_off : {true, false}) {
    ClusterState next = state();
    (*this)[primary].replication.copies()[SlotOf(kKey, kSlots)].Amend(
        {is_cut_off, {1, 2, 3}}, next);
    EXPECT_EQ(next.slots[SlotOf(kKey, kSlots)].copies.size(),
              is_cut_off ? 3 : 1);
  }
}

using ConcurrentReplicas = Replicas;

TEST_F(ConcurrentReplicas, StayAlikeWhileWritesMovesAndHandOversRace) {
  Add();
  Tell(3);
  std::atomic<bool> has_ended = false;
  std::atomic<int> acknowledged = 0;
  // ThreadSanitizer cannot see how the system's Abseil counts references, so
  // the statuses that the writer shares with a slot must outlive the threads.
  std::vector<absl::Status> refusals;
  const auto write = [&](uint64_t id) {
    for (uint64_t sequence = SystemMicros(), i = 0; !has_ended;) {
      const Written written = AddOne(i, kKey, {id, sequence});
      for (const auto& failure : written.failures)
        refusals.push_back(failure.status);
      const auto committed = std::make_shared<std::promise<bool>>();
      (*this)[i].replication.Commit(written.map_epoch, written.applied,
                                    [=](const absl::Status& status) {
                                      committed->set_value(status.ok());
                                    });
      if (committed->get_future().get() && written.failures.empty()) {
        ++sequence;
        ++acknowledged;
      } else {
        i = (i + 1) % size();
      }
    }
  };
  {
    std::vector<std::jthread> links;
    links.reserve(size());
    for (size_t from = 0; from < size(); ++from) {
      links.emplace_back([this, from](const std::stop_token& stop) {
        for (size_t to = 0; !stop.stop_requested(); to = (to + 1) % size())
          Exchange(from, to);
      });
    }
    const std::jthread writer(write, 1);
    for (int round = 0; round < 12; ++round) {
      Promote(1);
      Decide();
      WaitUntil([&, goal = acknowledged + 3] { return acknowledged >= goal; });
    }
    has_ended = true;
  }
  Settle();
  // The writer may have stopped with a write that it had yet to retry.
  EXPECT_GE(CountOn(Holder(0)), acknowledged);
  EXPECT_LE(CountOn(Holder(0)), acknowledged + 1);
  for (const size_t place : {1, 2})
    EXPECT_EQ(CountOn(Holder(place)), CountOn(Holder(0)));
}

}  // namespace
}  // namespace sherwood
