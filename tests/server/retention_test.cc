// Admission, the table's clock, and eviction by age and by max_rows.

#include <gmock/gmock.h>

#include <list>

#include "server/engine/scan.h"
#include "server/main/sweeper.h"
#include "tests/server/clocked_shard.h"
#include "tests/server/shards.h"

namespace sherwood {
namespace {

using testing::ElementsAre;

TEST(Admission, CountsEveryOccurrenceAndTheAdmittingPushApplies) {
  ClockedShard s;
  s.Create({.min_count = 3});
  s.Push({1, 2, 2, 3, 3, 3});
  EXPECT_THAT(s.Pull({1, 2, 3, 4}), ElementsAre(5, 5, 8, 5));
  EXPECT_EQ(s.Usage().waiting_keys, 2);
  s.Push({1, 2, 3});
  EXPECT_THAT(s.Pull({1, 2, 3}), ElementsAre(5, 6, 9));
  RowPage page;
  Must(ScanRows(s.shard, *s.table()->rows, {}, s.shard.slot_count(), 10, {},
                page));
  EXPECT_THAT(page.counts, testing::UnorderedElementsAre(3, 4));
  EXPECT_EQ(s.table()->rows->counters().admitted, 2);
  EXPECT_EQ(s.table()->rows->counters().deferred, 3);
}

TEST(Admission, AgreesWithAModelThroughAssignsErasesAndAlterations) {
  ClockedShard s;
  s.Create({.min_count = 4});
  uint32_t min_count = 4;
  std::map<Key, uint32_t> waiting;
  std::set<Key> rows;
  std::mt19937_64 random(1);
  for (int step = 0; step < 300; ++step) {
    const Keys keys = RandomKeys(random, 200, 6000);
    if (step % 50 == 49) s.Alter({.min_count = min_count = 1 + random() % 5});
    const uint64_t roll = random() % 10;
    const WriteKind kind = roll < 3    ? WriteKind::kErase
                           : roll == 3 ? WriteKind::kAssign
                                       : WriteKind::kPush;
    Must(WriteTo(s.shard, "t", kind, keys, step));
    for (const Key key : keys) {
      if (kind == WriteKind::kErase) {
        rows.erase(key);
      } else if (kind == WriteKind::kAssign || ++waiting[key] >= min_count) {
        rows.insert(key);
      }
      if (kind == WriteKind::kErase || rows.contains(key)) waiting.erase(key);
    }
    ASSERT_EQ(s.Usage().rows, rows.size());
    ASSERT_EQ(s.Usage().waiting_keys, waiting.size());
    ASSERT_EQ(s.table()->rows->size(kWaiting), waiting.size());
  }
  EXPECT_EQ(s.Held({rows.begin(), rows.end()}), rows.size());
}

TEST(Admission, EachOccurrenceHasItsOwnChance) {
  ClockedShard s;
  s.Create({.admit_probability = 0.1F});
  const Keys once = Range(20'000), apart = Range(20'000, 1 << 20),
             together = Range(20'000, 1 << 21);
  s.Push(once);
  Keys repeated;
  for (int i = 0; i < 5; ++i) {
    s.Push(apart);
    repeated.insert(repeated.end(), together.begin(), together.end());
  }
  s.Push(repeated);
  // Seven standard deviations.
  EXPECT_NEAR(s.Held(once), 2000, 300);
  EXPECT_NEAR(s.Held(apart), 20'000 * (1 - std::pow(0.9, 5)), 490);
  EXPECT_NEAR(s.Held(together), 20'000 * (1 - std::pow(0.9, 5)), 490);
  EXPECT_EQ(s.Usage().waiting_keys, 0);
}

TEST(Admission, AWaitingKeyTakesAtMost24Bytes) {
  ClockedShard s(64);
  s.Create({.min_count = 2}, 64);
  s.Push(Range(30'000));
  for (Key first = 30'000; first < 400'000; first += 2000) {
    s.Push(Range(2000, first));
    ASSERT_LE(s.Usage().bytes, 24 * s.Usage().waiting_keys) << first;
  }
}

TEST(Clock, StandsStillWhileNothingWrites) {
  ClockedShard s;
  s.Create({.min_count = 2, .ttl_seconds = 60});
  s.Push({1, 1, 2});
  s.now_us += uint64_t{400} * 86400 * 1'000'000;
  EXPECT_THAT(s.Shrink({60}), ElementsAre(0, 0));
  s.WriteFor(50);  // The pause counts for 10 s, in place of the first of these.
  s.now_us -= 3'600'000'000;
  s.WriteFor(2);
  EXPECT_THAT(s.Shrink({60}), ElementsAre(0, 0));
  s.WriteFor(1);
  EXPECT_THAT(s.Shrink({60}), ElementsAre(1, 1));
  EXPECT_EQ(s.Held({Key(-1)}), 1);
}

TEST(Clock, CountsNoTimeTwiceWhenWritesRace) {
  TableClock clock;
  for (uint64_t second = 1; second <= 100; ++second) {
    clock.Advance((second + 1) * 1'000'000, {}, 0);
    clock.Advance(second * 1'000'000, {}, 0);
  }
  EXPECT_EQ(clock.ticks(), 99 * kTicksPerSecond + 1);
}

TEST(Clock, RowsKeepTheirAgesWhenShardsMerge) {
  MemoryFileSystem files;
  Shards two(files, 2, 2), one(files, 1, 2);
  two.Create({"t", 1});
  Must(two.servers[0].shard.catalog().Find("t"))
      ->rows->clock()
      .Set({1000 * kTicksPerSecond});
  two.Write(WriteKind::kPush, Range(100));
  Must(two.Save("two"));
  for (const char* name : {"two", "merged"}) {
    Must(one.Restore(name));
    const uint64_t now =
        Must(one.servers[0].shard.catalog().Find("t"))->rows->clock().ticks();
    EXPECT_GT(now, 1000 * kTicksPerSecond);
    for (auto& [key, row] : one.Rows())
      ASSERT_EQ(MetadataOf(row.data()).AgeAt(now), 0);
    Must(one.Save(name == std::string("two") ? "merged" : "last",
                  /*incremental=*/true));
  }
}

TEST(Clock, FollowsEventTimeAndNeverGoesBack) {
  constexpr uint64_t kDay = 86400, kStart = 1'500'000'000;
  ClockedShard s;
  s.Create({.ttl_seconds = 7 * kDay});
  s.Push({1});
  const auto push_at = [&](Key key, uint64_t second) {
    for (int i = 0; i < 2; ++i) s.Push({key}, "t", {}, second);
  };
  push_at(2, kStart);
  push_at(2, kStart);
  push_at(3, kStart + 7 * kDay);
  push_at(4, kStart - kDay);
  EXPECT_EQ(s.Shrink({7 * kDay})[kRows], 0);
  push_at(5, kStart + 7 * kDay + 1);
  EXPECT_EQ(s.Shrink({7 * kDay})[kRows], 2);
  push_at(6, kStart + 3400 * kDay);  // Past where ticks wrap around.
  EXPECT_EQ(s.Shrink({kMaxAgeSeconds})[kRows], 3);

  const Key key = 7;
  const float gradient = 1;
  EXPECT_FAILS(
      s.shard.Write(WriteKind::kPush, {},
                    {{s.table(), {&key, 1}, &gradient, {}, {s.now_us * 1000}}}),
      kInvalidArgument, "a day ahead");
}

TEST(Clock, OneWrongEventTimeExpiresNothingWhereverItFalls) {
  constexpr int64_t kHour = 3600, kStart = 1'500'000'000;
  for (const int64_t error :
       {8 * kHour, -8 * kHour, 9000 * kHour, -9000 * kHour}) {
    for (int wrong = 0; wrong < 6; ++wrong) {
      ClockedShard s;
      s.Create({.ttl_seconds = 6 * kHour});
      for (int i = 0; i < 8; ++i) {
        s.Push({Key(i)}, "t", {}, kStart + i * 60 + (i == wrong ? error : 0));
        ASSERT_EQ(s.Shrink({6 * kHour})[kRows], 0) << error << " at " << wrong;
      }
      for (int i = 0; i < 2; ++i) s.Push({99}, "t", {}, kStart + 7 * kHour);
      EXPECT_GE(s.Shrink({6 * kHour})[kRows], 7) << "the clock has stuck";
    }
  }
}

TEST(Clock, OneWrongEventTimeHalvesACountAtMostOnce) {
  constexpr uint64_t kStart = 1'500'000'000;
  ClockedShard s;
  s.Create({.eviction = Eviction::kLfu, .half_life_seconds = 60});
  for (int i = 0; i < 12; ++i) s.Push({1}, "t", {}, kStart);
  s.Push({1}, "t", {}, kStart + 8 * 3600);
  s.Push({1}, "t", {}, kStart);
  EXPECT_EQ(s.Shrink({.min_count = 8})[kRows], 0);
}

TEST(Shrink, ByCountSparesRowsThatWereOnlyAssigned) {
  ClockedShard s;
  s.Create(Retention());
  Must(WriteTo(s.shard, "t", WriteKind::kAssign, {1, 2}, 1));
  s.Push({3, 4, 4});
  EXPECT_EQ(s.Shrink({.min_count = 2, .only_counts = true})[kRows], 1);
  EXPECT_EQ(s.Usage().rows, 4);
  EXPECT_EQ(s.Shrink({.min_count = 2})[kRows], 1);
  EXPECT_EQ(s.Held({1, 2, 4}), 3);
}

TEST(Shrink, ByCountReturnsMemoryAndTakesOptimizerStateWithTheRow) {
  for (const uint32_t dim : {4, 40}) {
    ClockedShard s;
    s.Create({"t", dim, Adagrad{1}, Constant{0}});
    const Keys all = Range(40'000), often = Range(2000);
    s.Push(all);
    s.Push(often);
    const Floats before = s.Pull(often);
    const size_t bytes = s.shard.memory().used_bytes();
    EXPECT_EQ(s.Shrink({.min_count = 2})[kRows], 38'000);
    EXPECT_LT(s.shard.memory().used_bytes(), bytes / 12);
    EXPECT_EQ(s.Pull(often), before);
    s.Push({30'000});
    EXPECT_EQ(s.Pull({30'000})[0], 1);
    s.Shrink({.min_count = 9});
    EXPECT_EQ(s.shard.memory().used_bytes(), 0);
  }
}

TEST(MaxRows, ASmallTableKeepsExactlyTheLatestAndEvictsNothingEarly) {
  ClockedShard s(256);
  s.Create({.max_rows = 100});
  std::list<Key> latest;
  std::mt19937_64 random(1);
  for (int i = 0; i < 1500; ++i) {
    const Key key = random() % 300;
    s.now_us += i % 2 * 8000;
    s.Push({key});
    latest.remove(key);
    latest.push_front(key);
    if (latest.size() > 100) latest.pop_back();
    ASSERT_EQ(s.Usage().rows, latest.size());
  }
  EXPECT_EQ(s.Held({latest.begin(), latest.end()}), 100);
}

TEST(MaxRows, ALargeTableKeepsItsHotKeysAndTheNewest) {
  for (const uint32_t dim : {1, 40}) {
    ClockedShard s(16);
    s.Create({.max_rows = 20'000}, dim);
    const Keys hot = Range(1000);
    for (Key round = 1; round <= 50; ++round) {
      s.Push(hot);
      s.Push(Range(2000, round * 2000));
      s.now_us += 10'000;
      ASSERT_LE(s.Usage().rows, 20'000);
    }
    EXPECT_GT(s.Usage().rows, 19'900);
    EXPECT_EQ(s.Pull(hot), Floats(1000 * dim, 55));
    EXPECT_EQ(s.Held(Range(14'000, 88'000)), 14'000);
    EXPECT_EQ(s.Held(Range(70'000, 2000)), 0);
    s.Push(Range(100'000, 1 << 20));
    EXPECT_LE(s.Usage().rows, 20'000);
    EXPECT_GT(s.Usage().rows, 19'900);
  }
}

TEST(MaxRows, LfuKeepsFrequentKeysUntilTheirCountsHaveDecayed) {
  ClockedShard s;
  s.Create(
      {.max_rows = 50, .eviction = Eviction::kLfu, .half_life_seconds = 10});
  const Keys frequent = Range(20);
  for (int i = 0; i < 16; ++i) s.Push(frequent);
  s.WriteFor(25);  // Their counts are 4.
  s.Push(Range(500, 1000));
  EXPECT_EQ(s.Held(frequent), 20);
  s.WriteFor(30);
  s.Push(Range(500, 2000));
  EXPECT_EQ(s.Held(frequent), 0);
}

TEST(MaxRows, KeysThatAreSeenOnceDisplaceOnlyEachOther) {
  ClockedShard s;
  s.Create({.min_count = 2, .max_rows = 200});
  s.Push(Range(200));
  s.Push(Range(200));
  for (Key round = 1; round < 20; ++round) s.Push(Range(100, round * 1000));
  EXPECT_EQ(s.Held(Range(200)), 200);
  EXPECT_EQ(s.Usage().waiting_keys, 200);
  EXPECT_EQ(s.Held(Range(100, 19'000), kWaiting), 100);
}

TEST(Concurrent, TheSweeperExpiresTrimsAndCompactsBesideWriters) {
  ClockedShard s;
  s.Create({.min_count = 2, .ttl_seconds = 5, .max_rows = 6000}, 40);
  const auto durability =
      Must(Durability::Open(FileSystem::Real(), {}, s.shard.engine));
  const Sweeper sweeper(s.shard.engine, *durability);
  s.Push({0, 0});
  OnThreads(3, [&](int thread) {
    std::mt19937_64 random(thread);
    for (int i = 0; i < 60; ++i) {
      s.Push(RandomKeys(random, 500, 20'000));
      s.now_us += 20'000;
      if (thread == 0 && i % 20 == 0) s.Shrink({.min_count = 3});
    }
  });
  s.Alter({.ttl_seconds = 5, .max_rows = 3000});
  WaitUntil(
      [&] { return s.Usage().rows <= 3000 && s.Usage().waiting_keys <= 3000; });
  s.WriteFor(6);
  WaitUntil([&] { return s.Usage().rows == 1 && s.Usage().waiting_keys == 0; });
  WaitUntil([&] { return s.Usage().bytes < 20'000; });
}

TableConfig Churning(Dtype dtype) {
  return {.name = "t",
          .dim = 3,
          .optimizer = Adam(),
          .dtype = dtype,
          .retention = {
              .min_count = 3, .max_rows = 1500, .eviction = Eviction::kLfu}};
}

void Churn(Shards& shards, std::mt19937_64& random, int writes) {
  for (int i = 0; i < writes; ++i)
    shards.Write(i % 7 == 6 ? WriteKind::kErase : WriteKind::kPush,
                 RandomKeys(random, 150, 3000), random());
}

TEST(Retention, TheLogAndSnapshotsBringBackEveryBit) {
  TableConfig by_chance = Churning(Dtype::kFloat16);
  by_chance.retention = {.admit_probability = 0.3F, .max_rows = 500};
  for (const TableConfig& config : {Churning(Dtype::kBfloat16), by_chance}) {
    MemoryFileSystem files;
    std::mt19937_64 random(1);
    Contents before;
    TableTime time;
    for (int life = 0; life < 4; ++life) {
      // The odd lives end with a snapshot.
      Shards shards(files, 1, 4,
                    {"/data", life % 2 == 0 ? DurabilityMode::kLog
                                            : DurabilityMode::kCheckpoint});
      if (life == 0) shards.Create(config);
      const TableClock& clock =
          Must(shards.servers[0].shard.catalog().Find("t"))->rows->clock();
      ASSERT_EQ(shards.Rows(), before);
      ASSERT_EQ(clock.Read(), time);
      Churn(shards, random, 80);
      before = shards.Rows();
      time = clock.Read();
      Must(shards.servers[0].durability->Persist({}));
    }
  }
}

TEST(Retention, IncrementsCarryEvictionsAndWaitingKeysToAnyCluster) {
  MemoryFileSystem files;
  Shards shards(files, 2, 8), live(files, 3, 4);
  shards.Create(Churning(Dtype::kFloat16));
  std::mt19937_64 random(1);
  Churn(shards, random, 80);
  for (int save = 0; save < 5; ++save) {
    const std::string name = "s" + std::to_string(save);
    const Contents expected = shards.Rows();
    const CheckpointRef checkpoint =
        Must(shards.Begin(name, /*incremental=*/true));
    Churn(shards, random, 5);
    const Manifest manifest = Must(shards.Wait(checkpoint));
    EXPECT_EQ(manifest.tables[0].base.id != 0, save > 0);
    EXPECT_GT(manifest.tables[0].usage.waiting_keys, 0);

    Shards fresh(files, 1, 16);
    Must(fresh.Restore(name));
    ASSERT_EQ(fresh.Rows(), expected);
    EXPECT_EQ(
        Must(fresh.servers[0].shard.catalog().Find("t"))->rows->clock().ticks(),
        std::max(manifest.tables[0].clocks[0].ticks,
                 manifest.tables[0].clocks[1].ticks));
    Must(live.Restore(name, /*live=*/true));
    ASSERT_EQ(live.Rows(), expected);
  }
}

}  // namespace
}  // namespace sherwood
