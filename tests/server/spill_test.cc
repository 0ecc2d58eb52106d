// A table whose rows are mostly cold must equal one that is in memory.

#include <set>

#include "server/engine/scan.h"
#include "server/eviction/evictor.h"
#include "server/eviction/sweep.h"
#include "server/replication/slot_walk.h"
#include "tests/server/shards.h"
#include "tests/server/spilling_shard.h"

namespace sherwood {
namespace {

// Takes the same steps on a spilling shard, and on a plain one.
class SpillTwins {
 public:
  explicit SpillTwins(TableConfig config, FileSystem& files,
                      const std::string& path = "/data")
      : files_(files), options_{path} {
    options_.log_limit_bytes = 600 << 10;
    Restart();
    cold->Create(config);
    config.spill = false;
    plain.Create(config);
  }

  void Restart() {
    cold = nullptr;
    cold = std::make_unique<SpillingShard>();
    cold->now_us = plain.now_us.load();
    Must(cold->Open(files_, options_));
  }

  void Write(WriteKind kind, const Keys& keys) {
    ++seed_;
    for (SpillingShard* each : {cold.get(), &plain})
      ASSERT_TRUE(Must(each->Write(kind, keys, seed_)).turned_away.empty());
  }

  void TakeRandomSteps(int count, Key below) {
    for (int step = 0; step < count; ++step) {
      const Keys keys = RandomKeys(random_, 1 + random_() % 300, below);
      const uint64_t choice = random_() % 10;
      if (choice < 3) {
        ASSERT_EQ(cold->shard.Pull({{cold->table(), keys}}),
                  plain.shard.Pull({{plain.table(), keys}}));
      } else {
        Write(choice == 3   ? WriteKind::kErase
              : choice == 4 ? WriteKind::kAssign
                            : WriteKind::kPush,
              keys);
      }
    }
  }

  void Pass(int seconds) {
    for (int i = 0; i < seconds; ++i) {
      cold->now_us = plain.now_us += 1'000'000;
      Write(WriteKind::kPush, {Key(-1)});
    }
  }

  bool AreEqual() {
    return ContentsOf(cold->shard, "t") == ContentsOf(plain.shard, "t");
  }

  SpillingShard plain{SIZE_MAX};
  std::unique_ptr<SpillingShard> cold;

 private:
  FileSystem& files_;
  DurabilityOptions options_;
  uint64_t seed_ = 0;
  std::mt19937_64 random_{1};
};

TableConfig SpillingAs(TableConfig config, Dtype dtype,
                       Layout layout = Layout::kAuto) {
  config.dtype = dtype;
  config.layout = layout;
  return config;
}

class SpillModel : public testing::TestWithParam<int> {};

TEST_P(SpillModel, HasTheBitsOfATableInMemoryThroughRestarts) {
  const TableConfig configs[] = {
      Spilling(24, Sgd()),
      Spilling(16, Adagrad()),
      Spilling(64, Adam()),
      SpillingAs(Spilling(33, RowwiseAdagrad()), Dtype::kFloat16),
      SpillingAs(Spilling(9, Ftrl()), Dtype::kBfloat16, Layout::kPacked),
      Spilling(64, Adagrad(), {.admit_probability = 0.7F})};
  const TableConfig& config = configs[GetParam()];
  MemoryFileSystem files;
  SpillTwins twins(config, files);
  const Key keys = 6 * SpillingShard::kMemory / (RowBytes(config) + 40);
  for (int life = 0; life < 3; ++life) {
    twins.TakeRandomSteps(static_cast<int>(keys / 150), keys);
    ASSERT_TRUE(twins.AreEqual());
    twins.Restart();
    ASSERT_TRUE(twins.AreEqual());
    // A restart stops the table's clock for a moment.
    twins.plain.table()->rows->clock().Set(
        twins.cold->table()->rows->clock().Read());
  }
  const TableUsage usage = twins.cold->Usage();
  EXPECT_EQ(usage.rows, twins.plain.Usage().rows);
  EXPECT_EQ(usage.rows, twins.cold->table()->rows->size(kRows));
  EXPECT_GT(usage.cold_rows, usage.rows / 2);
  WaitUntil([&] {
    return twins.cold->shard.memory().used_bytes() <= SpillingShard::kMemory;
  });
}

INSTANTIATE_TEST_SUITE_P(Of, SpillModel, testing::Range(0, 6));

TEST(Spill, AColdRowIsNotTakenForAKeyThatWaits) {
  MemoryFileSystem files;
  SpillTwins twins(Spilling(64, Adagrad(), {.min_count = 2}), files);
  twins.TakeRandomSteps(150, 2500);
  EXPECT_GT(twins.cold->Usage().cold_rows, 1000);
  EXPECT_GT(twins.cold->Usage().waiting_keys, 0);
  EXPECT_TRUE(twins.AreEqual());
}

TEST(Spill, AScanHasEachRowOnceWhileRowsMove) {
  MemoryFileSystem files;
  SpillingShard s;
  Must(s.Open(files));
  s.Create(Spilling());
  s.Fill(8000);
  std::mt19937_64 random(1);
  Keys seen;
  for (std::optional cursor = ScanCursor(); cursor;) {
    RowPage page;
    cursor = Must(
        ScanRows(s.shard, *s.table()->rows, *cursor, s.kSlots, 333, {}, page));
    EXPECT_EQ(page.rows, s.shard.Pull({{s.table(), page.keys}}).at(0));
    seen.insert(seen.end(), page.keys.begin(), page.keys.end());
    Must(s.Write(WriteKind::kPush, RandomKeys(random, 300, 8000)));
  }
  std::ranges::sort(seen);
  EXPECT_TRUE(seen == Range(8000));
}

TEST(Spill, NewKeysReadNoDiskAndARestartReadsNoColdRow) {
  MemoryFileSystem files;
  const DurabilityOptions options = {"/data", DurabilityMode::kCheckpoint};
  auto s = std::make_unique<SpillingShard>();
  Must(s->Open(files, options));
  s->Create(Spilling(64));
  s->Fill(5000);
  const Contents before = ContentsOf(s->shard, "t");
  const SlotDigest digest = DigestOf(s->shard, 0).first;
  Must(s->durability->Close());
  EXPECT_LT(
      s->durability->health().value_or(Durability::Health()).snapshot_bytes,
      SpillingShard::kMemory);

  s = nullptr;
  s = std::make_unique<SpillingShard>();
  Must(s->Open(files, options));
  EXPECT_EQ(s->Usage().rows, 5000);
  EXPECT_EQ(DigestOf(s->shard, 0).first.rows, digest.rows);
  s->shard.Pull({{s->table(), Range(2000, 1 << 20)}});
  EXPECT_EQ(s->table()->rows->cold().counters().read_records, 0);
  EXPECT_TRUE(ContentsOf(s->shard, "t") == before);

  s->shard.Pull({{s->table(), Range(300)}});
  EXPECT_EQ(DigestOf(s->shard, 0).first.rows, digest.rows)
      << "moving rows has changed it";
}

TEST(Spill, SavesAndIncrementsAreExactWhileRowsMove) {
  MemoryFileSystem files;
  Shards shards(files, 1, 4,
                {.data_dir = "/data", .log_limit_bytes = 200 << 10},
                SpillingShard::kMemory);
  shards.Create(Spilling());
  for (Key first = 0; first < 8000; first += 250)
    shards.Write(WriteKind::kPush, Range(250, first));
  std::mt19937_64 random(1);
  for (int round = 0; round < 4; ++round) {
    const std::string name = std::to_string(round);
    const Contents expected = shards.Rows();
    const CheckpointRef checkpoint = Must(shards.Begin(name, round > 0));
    for (int i = 0; i < 6; ++i)
      shards.Write(i == 2 ? WriteKind::kErase : WriteKind::kPush,
                   RandomKeys(random, 150, 9000), i);
    Must(shards.Wait(checkpoint));
    ASSERT_TRUE(SavedRows(shards.directory, name) == expected) << round;
  }
}

TEST(Spill, AnIncrementHasOnlyWhatChangedEvenWhenGenerationsRunOut) {
  MemoryFileSystem files;
  Shards shards(files, 1, 1, {"/data"}, SpillingShard::kMemory);
  shards.Create(Spilling());
  for (Key first = 0; first < 8000; first += 250)
    shards.Write(WriteKind::kPush, Range(250, first));
  Must(shards.Save("0"));
  TestShard& shard = shards.servers[0].shard;
  const Catalog::Table table = Must(shard.catalog().Find("t"));
  for (int round = 1; round <= 2; ++round) {
    for (Key i = 0; i < 10; ++i) {
      shards.Write(WriteKind::kPush, {i + 100 * round});
      shard.Pull({{table, Range(250, 1000 + 250 * i)}});
      for (int left = 600; left > 0; --left) {
        Capture capture = {};
        TableUsage usage;
        shard.slot(0).BeginCaptures(
            {{{*table->rows, SaveIds(), capture, usage}}},
            [](const SlotHistory&) {});
        shard.slot(0).EndCapture(*table->rows, capture);
      }
    }
    const std::string name = std::to_string(round);
    EXPECT_LT(Must(shards.Save(name, true)).bytes(), 2500);
    EXPECT_TRUE(SavedRows(shards.directory, name) == shards.Rows());
  }
}

TEST(Spill, ExpiryAndShrinkingRemoveTheRowsThatTheyWouldInMemory) {
  MemoryFileSystem files;
  SpillTwins twins(Spilling(), files);
  const auto sweep = [&](Evictor::Rule rule, Cause cause) {
    std::vector<uint64_t> removed;
    for (SpillingShard* each : {twins.cold.get(), &twins.plain}) {
      removed.push_back(0);
      // Expiry may miss a row that moves meanwhile, until it next comes round.
      for (int pass = 0; pass < (cause == Cause::kTtl ? 3 : 1); ++pass) {
        Sweep sweep = {rule, cause};
        while (!Must(sweep.Run(each->shard, *each->table(), {}))) {
        }
        removed.back() += sweep.removed[kRows];
      }
    }
    EXPECT_EQ(removed[0], removed[1]);
    EXPECT_TRUE(twins.AreEqual());
    return removed[0];
  };
  for (int round = 0; round < 3; ++round) {
    twins.TakeRandomSteps(60, 12'000);
    twins.Pass(5);
  }
  EXPECT_GT(sweep({.min_count = 2, .only_counts = true}, Cause::kShrink), 2000);
  EXPECT_GT(sweep({.max_age_seconds = 12}, Cause::kTtl), 1000);
  EXPECT_GT(sweep({.max_age_seconds = 7}, Cause::kTtl), 1000);
  EXPECT_GT(sweep({.min_count = 2}, Cause::kShrink), 500);
}

TEST(Spill, MaxRowsCountsColdRowsAndEvictsTheOldest) {
  MemoryFileSystem files;
  SpillingShard s;
  Must(s.Open(files));
  s.Create(Spilling(16, Adagrad(), {.max_rows = 6000}));
  for (Key first = 0; first < 15'000; first += 250) {
    s.now_us += 100'000;
    s.Fill(250, first);
    ASSERT_LE(s.Usage().rows, 6000);
  }
  const Contents left = ContentsOf(s.shard, "t");
  EXPECT_GT(left.size(), 5900);
  EXPECT_EQ(std::distance(left.lower_bound(12'000), left.end()), 3000);
  EXPECT_LT(std::distance(left.begin(), left.lower_bound(7500)), 100);
  // Exact eviction would leave 9000 first. A sample is half of the table.
  EXPECT_GE(left.begin()->first, 6000);
}

TEST(Spill, EvictionReachesTheOldestRowsWhereverTheyLie) {
  MemoryFileSystem files;
  SpillingShard s;
  Must(s.Open(files));
  s.Create(Spilling(16, Adagrad(), {.eviction = Eviction::kLru}));
  for (Key first = 0; first < 12'000; first += 200) {
    s.now_us += 100'000;
    s.Fill(200, first);
  }
  // This brings half of the oldest rows into memory, and leaves them as old.
  s.shard.Pull({{s.table(), Range(100)}});
  // Each sample is a twelfth of the table, so these go round it several times.
  for (int i = 0; i < 50; ++i) {
    Evictor evictor(s.shard, *s.table(), kRows, Cause::kDisk);
    ASSERT_EQ(evictor.EvictDownTo(0, 50), 50);
  }
  EXPECT_GE(ContentsOf(s.shard, "t").begin()->first, 200);
}

// Samples of very wide rows are this small.
TEST(Spill, EvenSmallSamplesHaveColdRowsAndMeetEachInTurn) {
  MemoryFileSystem files;
  SpillingShard s;
  Must(s.Open(files));
  s.Create(Spilling(16));
  s.Fill(6000);
  s.shard.engine.spiller().Stop();
  StoredTable& table = *s.table()->rows;
  const size_t cold = table.cold().counters().rows;
  for (const size_t count : {size_t{20}, size_t{300}, cold}) {
    std::set<Key> met;
    uint32_t phase = 0;
    for (size_t asked = 0; asked < cold; asked += count) {
      ColdReads reads;
      const LiveRows live = SampleLiveRows(s.shard, table, count, phase, reads);
      EXPECT_FALSE(live.records.empty());
      for (const ColdRecord* record : live.records) met.insert(record->key);
    }
    EXPECT_EQ(met.size(), cold) << "in samples of " << count;
  }
}

TEST(Spill, CleaningKeepsTheFilesSmallAndADropRemovesThem) {
  MemoryFileSystem files;
  SpillingShard s;
  Must(s.Open(files));
  s.Create(Spilling(64));
  s.Fill(6000);
  std::mt19937_64 random(1);
  for (int step = 0; step < 150; ++step)
    Must(s.Write(WriteKind::kPush, RandomKeys(random, 150, 6000)));
  const ColdStore& store = s.shard.cold_store();
  EXPECT_GT(s.table()->rows->cold().counters().written_bytes,
            3 * store.usage().live_bytes);
  WaitUntil([&] {
    return store.usage().file_bytes() < 2 * store.usage().live_bytes;
  });
  Must(s.shard.catalog().Drop(s.table()->record.id));
  WaitUntil([&] {
    return store.usage().active_bytes == 0 &&
           store.usage().retired_bytes <= 1 << 20 &&
           s.shard.memory().used_bytes() == 0;
  });
}

}  // namespace
}  // namespace sherwood
