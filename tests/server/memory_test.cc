// A shard whose memory is full.

#include "server/main/sweeper.h"
#include "server/memory/memory_plan.h"
#include "tests/server/clocked_shard.h"
#include "tests/server/shards.h"

namespace sherwood {
namespace {

constexpr size_t kMemory = 24 << 20;
constexpr Retention kLru = {.eviction = Eviction::kLru};

// Returns how many keys were turned away.
size_t Stream(ClockedShard& s, const std::string& table, Key first, size_t keys,
              size_t batch = 1000) {
  size_t turned_away = 0;
  for (Key key = first; key < first + keys; key += batch) {
    s.now_us += 10'000;
    turned_away += s.Push(Range(batch, key), table).size();
  }
  return turned_away;
}

// Inline, and packed.
class FullMemory : public testing::TestWithParam<uint32_t> {
 protected:
  const uint32_t dim_ = GetParam();
  const size_t fit_ = kMemory / (dim_ * 4 + 20);  // More than do.
  ClockedShard s_{16, kMemory};
};
INSTANTIATE_TEST_SUITE_P(Dim, FullMemory, testing::Values(32, 64),
                         testing::PrintToStringParamName());

TEST_P(FullMemory,
       ATableWithNoPolicyNamesTheKeysThatItTurnsAwayAndUpdatesTheRest) {
  s_.Create({}, dim_);
  EXPECT_GT(Stream(s_, "t", 0, fit_), 0);
  const size_t rows = s_.Usage().rows;
  EXPECT_GT(rows, fit_ * 6 / 10);
  const size_t bytes = s_.Usage().bytes;
  Stream(s_, "t", fit_, fit_ / 2);
  EXPECT_EQ(s_.Usage().bytes, bytes) << "it crept on into the reserve";

  Keys mixed = Range(500), fresh = Range(500, 1 << 30);
  mixed.insert(mixed.end(), fresh.begin(), fresh.end());
  const WriteId id = {1, s_.now_us};
  const Keys turned_away = s_.Push(mixed, "t", id);
  EXPECT_GT(turned_away.size(), 400);
  EXPECT_EQ(s_.Held(turned_away), 0);
  EXPECT_EQ(s_.Held(fresh) + turned_away.size(), fresh.size());
  EXPECT_EQ(s_.Pull(Range(500)), Floats(size_t{500} * dim_, 7));

  Must(WriteTo(s_.shard, "t", WriteKind::kErase, Range(rows / 4, 500), 0));
  EXPECT_EQ(s_.Push(mixed, "t", id), turned_away)
      << "a retry gets the first answer";
  EXPECT_TRUE(s_.Push(turned_away).empty()) << "freed memory is reused";
}

TEST_P(FullMemory, ATableWithAPolicyTakesEveryKeyAndKeepsTheHotOnes) {
  s_.Create(kLru, dim_);
  const Keys hot = Range(2000, 1 << 30);
  for (size_t round = 0; round < 20; ++round) {
    s_.Push(hot);
    ASSERT_EQ(Stream(s_, "t", round * fit_, fit_ / 8), 0);
  }
  EXPECT_EQ(s_.Pull(hot), Floats(hot.size() * dim_, 25));
  EXPECT_GT(s_.Usage().rows, fit_ * 6 / 10);
  EXPECT_EQ(s_.Held(Range(fit_ / 8)), 0);
}

TEST_P(FullMemory, APushOfHalfTheMemoryFits) {
  s_.Create(kLru, dim_);
  const size_t batch = fit_ * 3 / 10;
  for (Key first = 0; first < 8 * batch; first += batch) {
    ASSERT_EQ(Stream(s_, "t", first, batch, batch), 0);
    ASSERT_EQ(s_.Held(Range(batch, first)), batch);
  }
}

TEST_P(FullMemory, ALaterTableGetsItsShare) {
  s_.Create(kLru, dim_);
  s_.Create(kLru, 16, "later");
  Stream(s_, "t", 0, fit_);
  EXPECT_EQ(Stream(s_, "later", 0, 400'000), 0);
  EXPECT_EQ(Stream(s_, "t", fit_, fit_ / 2), 0);
  EXPECT_GT(s_.Usage("later").bytes, kMemory / 4);
  EXPECT_GT(s_.Usage().bytes, kMemory / 4);
}

TEST_P(FullMemory, ATableThatEvictsMakesRoomForOneThatDoesNot) {
  s_.Create(kLru, dim_);
  s_.Create({}, dim_, "kept");
  Stream(s_, "t", 0, fit_);
  for (Key first = 0; first < fit_ / 2; first += 1000) {
    ASSERT_EQ(Stream(s_, "kept", first, 1000), 0);
    ASSERT_EQ(Stream(s_, "t", fit_ + first, 1000), 0);
  }
  EXPECT_GT(Stream(s_, "kept", fit_, fit_), 0);
  EXPECT_EQ(Stream(s_, "t", 2 * fit_, 20'000), 0);
  EXPECT_GT(s_.Usage().rows, 0);
}

TEST(Memory, WaitingKeysMakeWayForRows) {
  ClockedShard s(16, 8 << 20);
  s.Create({.min_count = 2, .eviction = Eviction::kLru}, 16);
  EXPECT_EQ(Stream(s, "t", 0, 500'000), 0);
  EXPECT_GT(s.Usage().waiting_bytes, 6 << 20);
  for (Key first = 1 << 30; first < (1 << 30) + 150'000; first += 1000)
    ASSERT_EQ(
        s.Push(Range(1000, first)).size() + s.Push(Range(1000, first)).size(),
        0);
  EXPECT_LT(s.Usage().waiting_bytes, 3 << 20);
  EXPECT_GT(s.Usage().rows, 35'000);
}

TEST(Concurrent, WritersShareMemoryAsItsLimitFalls) {
  ClockedShard s(16, 12 << 20);
  for (const char* name : {"t", "u"})
    s.Create(kLru, name[0] == 't' ? 32 : 64, name);
  OnThreads(3, [&](int thread) {
    EXPECT_EQ(Stream(s, thread == 0 ? "t" : "u", Key{1} << (30 + thread),
                     40'000, 250),
              0);
  });
  s.shard.memory().SetLimits({4 << 20, 5 << 20, 5 << 20});
  while (s.shard.engine.room_maker().Review() ||
         s.shard.engine.compactor().CloseHoles()) {
  }
  EXPECT_LE(s.shard.memory().used_bytes(), 5 << 20);
  EXPECT_LE(s.shard.memory().footprint_bytes(), 7 << 20);
  EXPECT_GT(s.Usage("t").rows + s.Usage("u").rows, 2000);
}

// Their maps all leave one size of block for the next at once.
TEST(Memory, TablesThatGrowTogetherLeaveNoHolesPastTheLimit) {
  constexpr int kTables = 60;
  ClockedShard s(16, kMemory);
  for (int i = 0; i < kTables; ++i) s.Create({}, 16, absl::StrCat("t", i));
  const auto durability =
      Must(Durability::Open(FileSystem::Real(), {}, s.shard.engine));
  const Sweeper sweeper(s.shard.engine, *durability);
  OnThreads(2, [&](int thread) {
    for (Key first = 0; first < 6000; first += 100) {
      for (int i = thread; i < kTables; i += 2) {
        s.Push(Range(100, first), absl::StrCat("t", i));
        ASSERT_LT(s.shard.memory().footprint_bytes(), kMemory + (2 << 20));
      }
    }
  });
  EXPECT_TRUE(s.shard.memory().is_short());
}

// The maps of the next life have other seeds, so other shapes.
TEST_P(FullMemory, ComesBackFromItsLogItsSnapshotAndItsCheckpoint) {
  for (const Retention& retention : {Retention(), kLru}) {
    MemoryFileSystem files;
    const WriteId id = {1, SystemMicros()};
    const Keys last = Range(1000, 1 << 30);
    Contents before;
    size_t turned_away = 0;
    for (int life = 0; life < 3; ++life) {
      Shards shards(files, 1, 16,
                    {"/data", life == 0 ? DurabilityMode::kLog
                                        : DurabilityMode::kCheckpoint},
                    kMemory);
      TestShard& shard = shards.servers[0].shard;
      if (life == 0) {
        shards.Create({.name = "t", .dim = dim_, .retention = retention});
        for (Key first = 0; first < fit_; first += 1000)
          shards.Write(WriteKind::kPush, Range(1000, first));
      }
      const Written written =
          Must(WriteTo(shard, "t", WriteKind::kPush, last, 1, id));
      const size_t count =
          written.turned_away.empty() ? 0 : written.turned_away[0].size();
      if (life == 0) {
        before = shards.Rows();
        turned_away = count;
      }
      EXPECT_EQ(count, turned_away);
      ASSERT_TRUE(shards.Rows() == before) << life;
      Must(shards.servers[0].durability->Persist({}));
      if (life < 2) continue;
      Must(shards.Save("full"));
      Must(shards.Restore("full"));
      ASSERT_TRUE(shards.Rows() == before);
    }
    EXPECT_EQ(turned_away > 0, retention == Retention());

    TestShard smaller(0, SlotMap::Fixed(16, 1), SystemMicros, kMemory / 2);
    EXPECT_FAILS(Durability::Open(files, {"/data"}, smaller.engine),
                 kResourceExhausted, "raise --memory-limit");
  }
}

// More keys than it may keep in memory at once, over those that it has to
// erase.
TEST(Memory, AFullServerRestoresIncrementsAndRestoresLive) {
  constexpr size_t kSmall = 6 << 20;
  MemoryFileSystem files;
  Shards trainer(files, 1, 8, {}, kSmall), server(files, 1, 8, {}, kSmall);
  trainer.Create({.name = "t", .dim = 1, .retention = kLru});
  Key next = 0;
  const auto stream = [&](size_t keys) {
    for (const Key end = next + keys; next < end; next += 1000)
      trainer.Write(WriteKind::kPush, Range(1000, next));
  };
  stream(250'000);
  for (const char* name : {"a", "b", "c"}) {
    stream(25'000);
    EXPECT_EQ(
        Must(trainer.Save(name, /*incremental=*/true)).tables[0].base.id == 0,
        name[0] == 'a');
  }
  const Contents saved = trainer.Rows();
  Must(server.Restore("c"));
  ASSERT_TRUE(server.Rows() == saved);
  stream(250'000);
  Must(trainer.Restore("c", /*live=*/true));
  ASSERT_TRUE(trainer.Rows() == saved);
}

TEST(Memory, BoundsTheNumberOfTables) {
  ClockedShard s(4096, 8 << 20);
  for (const char* name : {"a", "b", "c", "d"}) s.Create({}, 1, name);
  EXPECT_FAILS(s.shard.catalog().Create(Must(Complete({"e", 1})), true),
               kResourceExhausted, "more than 4 tables");
}

TEST(MemoryPlan, GivesRowsTheSameUntilOtherUseIsLarge) {
  const MemoryPlan plan = {1 << 30, 64 << 20};
  EXPECT_EQ(plan.ForRows(0).soft_bytes, 832 << 20);
  EXPECT_EQ(plan.ForRows(90 << 20).soft_bytes, 832 << 20);
  EXPECT_EQ(plan.ForRows(200 << 20).most_bytes, 776 << 20);
  EXPECT_EQ(plan.ForRows(90 << 20).load_bytes, 864 << 20);
  EXPECT_EQ(plan.ForRows(200 << 20).load_bytes, 776 << 20);
  EXPECT_EQ(plan.ForRows(size_t{2} << 30).soft_bytes, 0);
  EXPECT_EQ(plan.ForRows(0, 100 << 20).soft_bytes, 100 << 20);
}

}  // namespace
}  // namespace sherwood
