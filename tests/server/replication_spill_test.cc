#include <gtest/gtest.h>

#include "server/engine/replay.h"
#include "tests/server/spilling_shard.h"
#include "tests/support/replica_set.h"

namespace sherwood {
namespace {

// It is a base class, so that the disks outlive their servers.
struct ReplicaDisks {
  std::deque<MemoryFileSystem> disks;
};

// Two copies of a table most of whose rows are cold.
class SpillingReplicas : public testing::Test,
                         public ReplicaDisks,
                         public ReplicaSet {
 protected:
  static constexpr Key kKeys = 30'000;
  static constexpr size_t kMemory = 512 << 10;

  SpillingReplicas() : ReplicaSet(2, /*spill=*/true) {
    AddSpilling();
    AddSpilling();
    Settle();
    for (Key first = 0; first < kKeys; first += 500) {
      Push(Range(500, first));
      ExchangeAll();
    }
  }

  void AddSpilling() {
    Add();
    TestShard& shard = (*this)[size() - 1].shard;
    shard.memory().SetLimits({kMemory, 2 * kMemory, 4 * kMemory});
    Must(shard.cold_store().Open(disks.emplace_back(), "/cold"));
    Tell(size() - 1);
    shard.engine.spiller().Start();
  }

  void ExchangeAll() {
    for (size_t from = 0; from < size(); ++from) {
      for (size_t to = 0; to < size(); ++to) Exchange(from, to);
    }
  }

  void Settle() {
    for (int round = 0; round < 8 || state().health().moving > 0; ++round) {
      Decide();
      ExchangeAll();
    }
  }

  // Each server takes the keys of the slots that it is the primary of.
  void Push(const Keys& keys) {
    for (size_t i = 0; i < size(); ++i) PushTo(i, keys);
  }
  void PushTo(size_t i, const Keys& keys) {
    const Floats ones(2 * keys.size(), -1);
    const Written written = Must((*this)[i].shard.Write(
        WriteKind::kPush, {}, {{TableOn(i), keys, ones.data()}}));
    ASSERT_TRUE(written.turned_away.empty());
  }

  Catalog::Table TableOn(size_t i) {
    return Must((*this)[i].shard.catalog().Find(1));
  }
  uint64_t ReadsOn(size_t i) {
    return TableOn(i)->rows->cold().counters().read_records;
  }
  uint64_t DigestOn(size_t i, uint32_t slot) {
    return DigestOf((*this)[i].shard, slot).first.rows;
  }
  void ExpectAlike() {
    for (uint32_t slot = 0; slot < kSlots; ++slot) {
      const auto& copies = state().slots[slot].copies;
      ASSERT_EQ(copies.size(), 2);
      EXPECT_EQ(DigestOn(copies[0].server - 1, slot),
                DigestOn(copies[1].server - 1, slot));
    }
  }
};

TEST_F(SpillingReplicas, ColdRowsOfManyRecordsAreReadFirstAndOnlyOnce) {
  for (Key first = 0; first < 200; first += 10) PushTo(0, Range(10, first));
  Replication::Outgoing batch;
  (*this)[0].replication.Gather(2, 0, 0, batch);
  const auto warm = [&] {
    const uint64_t before = ReadsOn(1);
    EXPECT_EQ(Must(WarmRows((*this)[1].shard.engine,
                            Decoder(batch.draft.records.bytes),
                            [&](uint64_t) { return TableOn(1)->rows.get(); })),
              0);
    return ReadsOn(1) - before;
  };
  const uint64_t warmed = warm();
  EXPECT_GT(warmed, 30);
  const uint64_t before = ReadsOn(1);
  ExchangeAll();
  EXPECT_LT(ReadsOn(1) - before, warmed / 2);

  // Those rows turn cold again, and the batch comes again.
  for (Key first = 1000; first < kKeys; first += 500) {
    Push(Range(500, first));
    ExchangeAll();
  }
  EXPECT_EQ(warm(), 0);
  ExpectAlike();
}

TEST_F(SpillingReplicas, ASecondaryThatCannotSpillFallsBehindWithinItsMemory) {
  disks[1].FailStep(0, MemoryFileSystem::kForGood);
  for (Key first = 0; first < kKeys; first += 500) {
    PushTo(0, Range(500, first));
    Exchange(0, 1);
  }
  TestShard& secondary = (*this)[1].shard;
  EXPECT_TRUE(secondary.engine.spiller().IsStuck());
  EXPECT_LT(secondary.memory().used_bytes(), kMemory + kMemory / 8);
  EXPECT_GT((*this)[0].replication.tail_bytes(), 0);

  disks[1].Mend();
  WaitUntil([&] {
    Exchange(0, 1);
    return (*this)[0].replication.tail_bytes() == 0;
  });
  ExpectAlike();
}

TEST_F(SpillingReplicas, APrimaryThatCannotCopyADamagedRowGivesWay) {
  const uint64_t damaged = state().slots[0].copies[0].server;
  const uint64_t digest = DigestOn(damaged - 1, 0);
  MemoryFileSystem& disk = disks[damaged - 1];
  for (const std::string& name : Must(disk.List("/cold"))) {
    std::vector<std::byte> bytes = disk.Contents("/cold/" + name);
    for (std::byte& byte : bytes) byte ^= std::byte{1};
    Must(
        Must(disk.Open("/cold/" + name, FileSystem::kUpdate))->Write(0, bytes));
  }
  AddSpilling();
  Edit([](ClusterState& state) { state.slots[0].learner = {3, state.epoch}; });
  for (size_t i = 0; i < size(); ++i) Tell(i);
  Settle();
  EXPECT_TRUE(state().IsRedundant());
  for (const ClusterState::Copy& copy : state().slots[0].copies) {
    TestShard& shard = (*this)[copy.server - 1].shard;
    Must(shard.cell(0, *TableOn(copy.server - 1)->rows).KeysAfter({}, kKeys));
    EXPECT_EQ(DigestOn(copy.server - 1, 0), digest);
  }
}

}  // namespace
}  // namespace sherwood
