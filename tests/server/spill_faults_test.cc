// Cold rows on a disk that is full, hung or damaged, or that loses power.

#include <future>

#include "server/main/sweeper.h"
#include "tests/server/spilling_shard.h"

namespace sherwood {
namespace {

class SpillFaults : public testing::Test {
 protected:
  static constexpr Key kKeys = 3000;

  void Start(const Retention& retention = {}) {
    Restart();
    s_->Create(Spilling(64, Adagrad(), retention));
    s_->Fill(kKeys);
  }

  void Restart() {
    s_ = nullptr;
    s_ = std::make_unique<SpillingShard>();
    Must(s_->Open(files_, options_));
  }

  // With a snapshot that names all the files, and no log after it.
  void StartSettled() {
    options_.mode = DurabilityMode::kCheckpoint;
    Start();
    Must(s_->durability->Close());
    Restart();
  }

  // One batch is half of so small a memory, and may pass it for a moment.
  void AwaitSpiller() {
    WaitUntil([&] { return !s_->shard.engine.spiller().IsBehind(); });
  }

  std::string LargestColdFile() {
    return std::ranges::max(*s_->table()->rows->cold().files(), {},
                            &ColdFile::live_bytes)
        ->path();
  }

  // Pushes new keys until some are turned away, or there are this many rows.
  Key Grow(Key most) {
    Key first = kKeys;
    while (first < most && Must(s_->Write(WriteKind::kPush, Range(100, first)))
                               .turned_away.empty())
      first += 100;
    return first;
  }

  // Fills 4 MiB of memory with a table that spills, and then pushes batches of
  // new keys to one that does not, until some are turned away.
  void CrowdWithPlainTable(Key batch) {
    s_ = std::make_unique<SpillingShard>(4 << 20);
    Must(s_->Open(files_, options_));
    s_->Create(Spilling(64));
    s_->Fill(9000);
    s_->Create({.name = "plain", .dim = 64, .optimizer = Adagrad()});
    for (Key first = 0;
         Must(s_->Write(WriteKind::kPush, Range(batch, first), 1, "plain"))
             .turned_away.empty();)
      first += batch;
  }

  MemoryFileSystem files_;
  DurabilityOptions options_ = {"/data"};
  std::unique_ptr<SpillingShard> s_;
};

TEST_F(SpillFaults, ADamagedRowIsAnErrorAndNeverStartsAfresh) {
  StartSettled();
  const Contents before = ContentsOf(s_->shard, "t");
  const std::string path = LargestColdFile();
  const std::vector<std::byte> good = files_.Contents(path);
  std::vector<std::byte> flipped = good, shifted = good;
  for (size_t at = 3; at < good.size(); at += 301) flipped[at] ^= std::byte{1};
  std::ranges::rotate(
      shifted, shifted.begin() + static_cast<ptrdiff_t>(
                                     s_->table()->rows->cold().record_bytes()));
  const auto file = Must(files_.Open(path, FileSystem::kUpdate));
  for (const auto& bad : {flipped, shifted, std::vector<std::byte>(good.size()),
                          std::vector<std::byte>(100)}) {
    Must(file->Truncate(0));
    Must(file->Write(0, bad));
    for (const WriteKind kind :
         {WriteKind::kPush, WriteKind::kAssign, WriteKind::kErase})
      EXPECT_FAILS(s_->Write(kind, Range(kKeys)), kDataLoss, path);
    EXPECT_TRUE(s_->shard.Pull({{s_->table(), Range(kKeys)}}).empty());
    EXPECT_FAILS(s_->shard.cell(0, *s_->table()->rows).KeysAfter({}, SIZE_MAX),
                 kDataLoss, path);
  }
  Must(file->Write(0, good));
  EXPECT_TRUE(ContentsOf(s_->shard, "t") == before);
}

TEST_F(SpillFaults, ARecoveryFailsIfItsLogWritesToADamagedRow) {
  options_.mode = DurabilityMode::kCheckpoint;
  Start();
  Must(s_->durability->Close());
  // The snapshot names these files. A recovery removes any later ones.
  std::map<std::string, std::vector<std::byte>> good;
  for (const auto cold = s_->table()->rows->cold().files();
       const auto& file : *cold)
    good[file->path()] = files_.Contents(file->path());
  options_.mode = DurabilityMode::kLog;
  Restart();
  s_->Fill(100);  // Too few to bring on a snapshot.
  const Contents before = ContentsOf(s_->shard, "t");
  s_ = nullptr;
  for (const auto& [path, bytes] : good)
    Must(Must(files_.Open(path, FileSystem::kUpdate))
             ->Write(0, std::vector(bytes.size(), std::byte{1})));
  EXPECT_FAILS(SpillingShard().Open(files_, options_), kDataLoss,
               "fails its checksum");
  for (const auto& [path, bytes] : good)
    Must(Must(files_.Open(path, FileSystem::kUpdate))->Write(0, bytes));
  Restart();
  EXPECT_TRUE(ContentsOf(s_->shard, "t") == before);
}

TEST_F(SpillFaults, AServerDoesNotStartWithoutAFileAndDeletesNoOther) {
  StartSettled();
  const Contents before = ContentsOf(s_->shard, "t");
  const std::string path = LargestColdFile();
  const std::vector<std::byte> good = files_.Contents(path);
  s_ = nullptr;
  Must(files_.Remove(path));
  EXPECT_FAILS(SpillingShard().Open(files_), kDataLoss, path + " is missing");
  files_.Set(path, Bytes(good).first(good.size() / 2));
  EXPECT_FAILS(SpillingShard().Open(files_), kDataLoss, path + " is damaged");
  files_.Set(path, good);
  Restart();
  EXPECT_TRUE(ContentsOf(s_->shard, "t") == before);
}

TEST_F(SpillFaults, AReadThatHangsHoldsUpNoHotKeyOfItsSlot) {
  StartSettled();
  const Keys hot = Range(20, 1 << 20);
  Must(s_->Write(WriteKind::kPush, hot));
  const auto may_wait = [&](const Keys& keys) {
    return s_->shard.engine.MayWaitForDisk(
        Engine::kWrite, {{s_->table()}},
        *KeyPlan({{{keys, 64}}}, s_->kSlots).routed());
  };
  WaitUntil([&] { return !may_wait(hot); });
  EXPECT_TRUE(may_wait(Range(100)));

  files_.HangReads("/data/cold");
  auto cold = std::async(std::launch::async, [&] {
    return s_->Write(WriteKind::kPush, Range(100)).status();
  });
  for (int i = 0; i < 20; ++i) Must(s_->Write(WriteKind::kPush, hot));
  EXPECT_EQ(cold.wait_for(std::chrono::milliseconds(50)),
            std::future_status::timeout);
  files_.HangReads("");
  Must(cold.get());
}

TEST_F(SpillFaults, AWriteThatHangsIsNamedAndMemoryHolds) {
  Start();
  AwaitSpiller();
  files_.Hang("/data/cold");
  absl::Status status;
  for (Key first = kKeys; status.ok(); first += 20)
    status = s_->Write(WriteKind::kPush, Range(20, first)).status();
  EXPECT_FAILS(status, kUnavailable, "/data/cold has not answered");
  EXPECT_LE(s_->shard.memory().used_bytes(), SpillingShard::kMemory);
  EXPECT_EQ(s_->shard.Pull({{s_->table(), Range(100)}}).size(), 1);
  const Contents before = ContentsOf(s_->shard, "t");

  files_.Hang("");
  WaitUntil([&] { return s_->shard.engine.spiller().trouble().ok(); });
  Restart();
  EXPECT_TRUE(ContentsOf(s_->shard, "t") == before);
  s_->Fill(1000, 1 << 20);
}

TEST_F(SpillFaults, AtTheDiskLimitNewKeysAreTurnedAwayAndOldOnesTrainOn) {
  options_.disk_limit_bytes = 4 << 20;
  Start();
  const Key reached = Grow(20'000);
  const uint64_t rows = s_->Usage().rows;
  EXPECT_GT(reached, 5000);
  EXPECT_LT(reached, 7000);
  std::mt19937_64 random(1);
  for (int step = 0; step < 120; ++step) {
    ASSERT_TRUE(
        Must(s_->Write(WriteKind::kPush, RandomKeys(random, 100, reached)))
            .turned_away.empty());
    ASSERT_LE(s_->shard.cold_store().usage().file_bytes(),
              options_.disk_limit_bytes);
  }
  EXPECT_EQ(s_->Usage().rows, rows);
  Must(s_->Write(WriteKind::kErase, Range(1000)));
  WaitUntil([&] { return !s_->shard.engine.spiller().is_full(); });
  s_->Fill(500, 1 << 20);
}

TEST_F(SpillFaults, AtTheDiskLimitAPolicyEvictsTheOldest) {
  options_.disk_limit_bytes = 4 << 20;
  Start({.eviction = Eviction::kLru});
  const Sweeper sweeper(s_->shard.engine, *s_->durability);
  for (Key first = kKeys; first < 14'000; first += 100) {
    s_->now_us += 100'000;
    s_->Fill(100, first);
    ASSERT_LE(s_->shard.cold_store().usage().file_bytes(),
              options_.disk_limit_bytes);
  }
  const Contents left = ContentsOf(s_->shard, "t");
  EXPECT_GT(left.size(), 5000);
  EXPECT_EQ(std::distance(left.lower_bound(12'000), left.end()), 2000);
  EXPECT_EQ(left.count(0), 0);
}

TEST_F(SpillFaults, AFullDiskStopsGrowthBeforeItStopsTheLog) {
  Start();
  files_.LeaveFree(3 << 20);
  const Key reached = Grow(40'000);
  EXPECT_LT(reached, 40'000);
  const Contents before = ContentsOf(s_->shard, "t");
  EXPECT_GE(before.size(), reached);
  Restart();
  EXPECT_TRUE(ContentsOf(s_->shard, "t") == before);
}

TEST_F(SpillFaults, RowsComeBackToMemoryOnceThereIsRoomAndNoSpill) {
  StartSettled();
  const Contents before = ContentsOf(s_->shard, "t");
  Must(s_->shard.catalog().Alter(s_->table()->record.id, {.spill = false}));
  s_->Fill(500);
  EXPECT_LT(Grow(10'000), 4000) << "it has gone on growing";
  AwaitSpiller();
  WaitUntil([&] { return s_->shard.engine.spiller().crowds_out_others(); });

  const Contents expected = ContentsOf(s_->shard, "t");
  s_->shard.memory().SetLimits({});
  WaitUntil([&] { return s_->Usage().cold_rows == 0; });
  EXPECT_TRUE(ContentsOf(s_->shard, "t") == expected);
}

TEST_F(SpillFaults, ALogFromWhenATableSpilledIsReplayedWithinMemory) {
  Start();
  Must(s_->shard.catalog().Alter(s_->table()->record.id, {.spill = false}));
  const Contents before = ContentsOf(s_->shard, "t");
  Restart();
  EXPECT_TRUE(ContentsOf(s_->shard, "t") == before);
  EXPECT_GT(s_->Usage().cold_rows, kKeys / 2);
}

TEST_F(SpillFaults, ARecordThatIsLargerThanMemoryIsReplayed) {
  Restart();
  s_->Create(Spilling(64));
  // Each slot's record has 1.5 times the memory. No row is cold before the
  // first, and some are before the others.
  EXPECT_TRUE(
      Must(s_->Write(WriteKind::kPush, Range(kKeys))).turned_away.empty());
  const Contents before = ContentsOf(s_->shard, "t");
  Restart();
  EXPECT_TRUE(ContentsOf(s_->shard, "t") == before);
  EXPECT_EQ(s_->Usage().rows, kKeys);
}

TEST_F(SpillFaults, NoHotRowIsEvictedForColdOnesThatCannotBeRead) {
  StartSettled();
  const Keys hot = Range(50, 1 << 20);
  Must(s_->Write(WriteKind::kPush, hot));
  for (const auto files = s_->table()->rows->cold().files();
       const auto& file : *files)
    Must(Must(files_.Open(file->path(), FileSystem::kUpdate))->Truncate(0));
  EXPECT_EQ(
      Evictor(s_->shard, *s_->table(), kRows, Cause::kDisk).EvictDownTo(0, 100),
      0);
}

TEST_F(SpillFaults, RowsLeaveAFileThatHasBeenDeletedSoSnapshotsGoOn) {
  StartSettled();
  s_->Fill(10);
  const Contents before = ContentsOf(s_->shard, "t");
  const std::string path = LargestColdFile();
  Must(files_.Remove(path));
  EXPECT_FAILS(s_->durability->Persist({}), kDataLoss, path);
  WaitUntil([&] { return s_->durability->Persist({}).ok(); });
  Restart();
  EXPECT_TRUE(ContentsOf(s_->shard, "t") == before);
}

TEST_F(SpillFaults, WritesToAFullTableEvictNoMoreThanTheyAdd) {
  Start({.eviction = Eviction::kLru});
  s_->shard.memory().SetShortElsewhere(true);
  OnThreads(4, [&](Key thread) {
    for (Key first = 0; first < 200; first += 10) {
      Keys keys = Range(10, ((thread + 1) << 20) + first);
      const Keys old = Range(60, kKeys - 60);
      keys.insert(keys.end(), old.begin(), old.end());
      Must(s_->Write(WriteKind::kPush, keys));
    }
  });
  EXPECT_GE(s_->Usage().rows, kKeys);
  EXPECT_LT(s_->Usage().rows, kKeys + 400);
}

TEST_F(SpillFaults, APlainTableTakesMemoryFromHotRowsDownToTheirFloor) {
  CrowdWithPlainTable(100);
  EXPECT_GT(s_->Usage("plain").bytes, 2 << 20);
  EXPECT_EQ(s_->Usage("plain").cold_rows, 0);
  WaitUntil([&] { return s_->shard.engine.spiller().crowds_out_others(); });
  s_->Fill(3000, 7000);
  EXPECT_EQ(s_->Usage().rows, 10'000);
}

TEST_F(SpillFaults, APlainTablePushesNoHotRowOntoAFullDisk) {
  options_.disk_limit_bytes = 4 << 20;
  CrowdWithPlainTable(50);
  // Spilling stops at 1.36, and so would the pushes that follow.
  EXPECT_LT(
      s_->shard.cold_store().usage().FullnessOf(options_.disk_limit_bytes),
      1.35);
  s_->Fill(4000);
}

TEST_F(SpillFaults, RowsTrainOnUnderADiskLimitThatIsTooLowForThem) {
  Start();
  options_.disk_limit_bytes = 1 << 20;
  Restart();
  WaitUntil([&] { return s_->shard.engine.spiller().is_full(); });
  s_->Fill(kKeys);
  EXPECT_EQ(Grow(10'000), kKeys);
}

// Each life dies at some step of the disk, which may be the spiller's, the
// cleaner's or a snapshot's. Then the power goes.
TEST(SpillCrashes, LoseNoAcknowledgedPushAndRepeatNone) {
  constexpr Key kKeys = 1500;
  constexpr uint32_t kDim = 128;
  MemoryFileSystem files;
  std::mt19937_64 random(1);
  const Floats gradients(size_t{100} * kDim, -1);
  std::vector<float> counts(kKeys);
  Keys doubtful;
  uint64_t sequence = 1'800'000'000'000'000;
  for (int life = 0; life < 12; ++life) {
    auto s = std::make_unique<SpillingShard>();
    Must(s->Open(files, {"/data", DurabilityMode::kFsync, 0, 300 << 10}));
    if (life == 0)
      s->Create({.name = "t",
                 .dim = kDim,
                 .optimizer = Sgd{1},
                 .initializer = Constant{0},
                 .spill = true});
    const auto push = [&] {
      const Written written =
          Must(s->shard.Write(WriteKind::kPush, {7, sequence},
                              {{s->table(), doubtful, gradients.data()}}));
      if (!written.failures.empty() || !s->durability->Flush().ok())
        return false;
      for (const Key key : doubtful) ++counts[key];
      return true;
    };
    ASSERT_TRUE(push());
    const Floats rows = s->shard.Pull({{s->table(), Range(kKeys)}}).at(0);
    for (size_t i = 0; i < rows.size(); ++i)
      ASSERT_EQ(rows[i], counts[i / kDim]) << life << " " << i / kDim;
    if (life > 3) {
      ASSERT_GT(s->Usage().cold_rows, kKeys / 2);
    }

    files.FailStep(static_cast<int>(100 + random() % 400),
                   MemoryFileSystem::kForGood);
    do {
      ++sequence;
      doubtful = RandomKeys(random, 100, kKeys);
    } while (push());
    s = nullptr;
    files.Mend();
    files.LosePower(/*holes=*/true);
  }
}

// Each thread has keys of its own, and all share a few. Saves and snapshots go
// on meanwhile.
TEST(ConcurrentSpill, CountsEveryPushWhileRowsMove) {
  constexpr int kThreads = 3;
  constexpr Key kOwnKeys = 500;
  constexpr uint32_t kDim = 128;
  MemoryFileSystem files;
  SpillingShard s;
  Must(s.Open(files, {.data_dir = "/data", .log_limit_bytes = 400 << 10}));
  s.Create({.name = "t",
            .dim = kDim,
            .optimizer = Sgd{1},
            .initializer = Constant{0},
            .spill = true});
  const Sweeper sweeper(s.shard.engine, *s.durability);
  const Floats gradients(size_t{41} * kDim, -1);
  OnThreads(kThreads, [&](int thread) {
    std::mt19937_64 random(thread);
    std::vector<float> counts(kOwnKeys);
    for (int step = 0; step < 80; ++step) {
      Keys keys = RandomKeys(random, 40, kOwnKeys);
      for (Key& key : keys) key += (thread + 1) * kOwnKeys;
      const Floats rows = s.shard.Pull({{s.table(), keys}}).at(0);
      for (size_t i = 0; i < keys.size(); ++i)
        ASSERT_EQ(rows[i * kDim], counts[keys[i] % kOwnKeys]);
      for (const Key key : keys) ++counts[key % kOwnKeys];
      keys.push_back(0);
      ASSERT_TRUE(Must(s.shard.Write(WriteKind::kPush, {},
                                     {{s.table(), keys, gradients.data()}}))
                      .failures.empty());
      Must(s.durability->Flush());
      if (step % 20 == 0)
        Must(s.shard.cell(thread, *s.table()->rows).KeysAfter({}, SIZE_MAX));
    }
  });
  EXPECT_EQ(s.shard.Pull({{s.table(), Keys{0}}}).at(0).at(0), kThreads * 80);
  EXPECT_GT(s.Usage().cold_rows, kOwnKeys);
}

}  // namespace
}  // namespace sherwood
