// The data directory, on a disk that fails, tears writes and loses power.

#include "server/durability/durability.h"

#include <future>

#include "base/status.h"
#include "tests/server/shard_helpers.h"
#include "tests/support/memory_file_system.h"

namespace sherwood {
namespace {

using enum DurabilityMode;

constexpr uint64_t kTime = 1'800'000'000'000'000;

// One life of a server, with no threads.
struct Life {
  explicit Life(uint32_t index = 0, uint32_t shards = 1)
      : shard(index, SlotMap::Fixed(4, shards), [] { return kTime; }) {}

  absl::Status Open(FileSystem& files, DurabilityMode mode = kLog) {
    ASSIGN_OR_RETURN(directory,
                     DataDirectory::Open(files, {"/data", mode}, shard.engine));
    return absl::OkStatus();
  }

  // A step of a fixed script. Doing it again is a retry.
  absl::Status Do(int step) {
    if (step == 0 || step == 4) {
      const TableConfig config =
          step == 0 ? TableConfig{"a", 3, Adam()} : TableConfig{"b", 40, Sgd()};
      if (shard.catalog().Find(config.name).ok()) return absl::OkStatus();
      return shard.catalog().Create(Must(Complete(config)), true).status();
    }
    if (step == 6)
      return shard.catalog()
          .Alter(Must(shard.catalog().Find("a"))->record.id, {Adam{0.5F}})
          .status();
    if (step == 3 || step == 9)
      return directory ? directory->Compact({}) : absl::OkStatus();
    Log* log = directory ? directory->log() : nullptr;
    if (directory != nullptr)
      RETURN_IF_ERROR(directory->CheckRoom(0, /*removes_rows=*/false));
    const WriteKind kind = step == 7    ? WriteKind::kErase
                           : step == 10 ? WriteKind::kAssign
                                        : WriteKind::kPush;
    ASSIGN_OR_RETURN(const Written written,
                     WriteTo(shard, step == 5 || step == 11 ? "b" : "a", kind,
                             Range(20, step * 2), step,
                             {static_cast<uint64_t>(step), kTime}));
    if (log != nullptr) RETURN_IF_ERROR(log->Flush());
    acknowledged.insert(acknowledged.end(), written.applied.begin(),
                        written.applied.end());
    return absl::OkStatus();
  }
  static constexpr int kSteps = 13;

  // Returns the first that fails.
  int DoFrom(int step, int end = kSteps) {
    while (step < end && Do(step).ok()) ++step;
    return step;
  }

  // A retry moves a table's clock too.
  Contents Untimed(const std::string& table) {
    Contents contents = ContentsOf(shard, table);
    for (auto& [key, row] : contents) MetadataOf(row.data()).set_last_write(0);
    return contents;
  }
  std::pair<Contents, Contents> Tables() {
    return {Untimed("a"), Untimed("b")};
  }

  TestShard shard;
  std::unique_ptr<DataDirectory> directory;
  std::vector<SlotMark> acknowledged;
};

std::pair<Contents, Contents> AfterSteps(int end = Life::kSteps) {
  Life in_memory;
  in_memory.DoFrom(0, end);
  return in_memory.Tables();
}

// Runs the script with a fault at each step in turn. The next life must have
// all that was acknowledged, and take the write that was not exactly once.
void SurviveEveryFault(DurabilityMode mode, MemoryFileSystem::Fault fault,
                       bool lose_power) {
  const auto expected = AfterSteps();
  for (int failing = 0;; ++failing) {
    SCOPED_TRACE(failing);
    MemoryFileSystem files(failing);
    files.FailStep(failing, fault);
    auto first = std::make_unique<Life>();
    int step = first->Open(files, mode).ok() ? first->DoFrom(0) : 0;
    if (fault == MemoryFileSystem::kOnce && first->directory != nullptr)
      step = first->DoFrom(step);
    const std::vector<SlotMark> acknowledged = first->acknowledged;
    first = nullptr;
    if (!files.Mend()) {
      ASSERT_GT(failing, 50);
      return;
    }
    if (lose_power) files.LosePower(/*holes=*/true);

    for (int life = 0; life < 2; ++life, step = Life::kSteps) {
      Life next;
      Must(next.Open(files, mode));
      Must(next.shard.CheckHas(acknowledged));
      ASSERT_EQ(next.DoFrom(step), Life::kSteps);
      ASSERT_TRUE(next.Tables() == expected);
    }
    for (const std::string& name : Must(files.List("/data")))
      ASSERT_FALSE(name.ends_with(".tmp")) << name;
  }
}

TEST(DataDirectory, TheLogSurvivesACrashAtEveryStep) {
  SurviveEveryFault(kLog, MemoryFileSystem::kForGood, false);
}
TEST(DataDirectory, FsyncSurvivesAPowerLossAtEveryStep) {
  SurviveEveryFault(kFsync, MemoryFileSystem::kForGood, true);
}
TEST(DataDirectory, AnyStepMayFailAndBeRetried) {
  SurviveEveryFault(kLog, MemoryFileSystem::kOnce, false);
  SurviveEveryFault(kFsync, MemoryFileSystem::kOnce, true);
}

TEST(DataDirectory, WritesThatAModeMayLoseAreNeverLostSilently) {
  for (const DurabilityMode mode : {kCheckpoint, kLog}) {
    int losses = 0;
    for (int seed = 0; seed < 10; ++seed) {
      MemoryFileSystem files(seed);
      std::vector<SlotMark> acknowledged;
      {
        Life first;
        Must(first.Open(files, mode));
        first.DoFrom(0);
        acknowledged = first.acknowledged;
      }
      files.LosePower(/*holes=*/false);
      Life next;
      Must(next.Open(files, mode));
      const bool whole = next.Tables() == AfterSteps();
      if (mode == kCheckpoint) {
        EXPECT_TRUE(next.Tables() == AfterSteps(10));
      }
      // Other writes take the lost ones' positions.
      for (int i = 0; i < 9; ++i)
        Must(WriteTo(next.shard, "a", WriteKind::kPush, Range(20), i));
      EXPECT_EQ(next.shard.CheckHas(acknowledged).ok(), whole);
      losses += whole ? 0 : 1;
    }
    EXPECT_GT(losses, 5);
  }
}

class DamagedDirectory : public testing::Test {
 protected:
  static constexpr char kLogPath[] = "/data/log-00000002";

  void SetUp() override {
    Life life;
    Must(life.Open(files_));
    life.DoFrom(0, Life::kSteps - 1);
    last_frame_ = files_.Contents(kLogPath).size();
    life.DoFrom(Life::kSteps - 1);
  }

  // Leaves no new segment behind.
  absl::Status Reopen(Life& life) { return life.Open(files_, kCheckpoint); }
  absl::Status Reopen() {
    Life life;
    return Reopen(life);
  }

  MemoryFileSystem files_;
  size_t last_frame_ = 0;
};

TEST_F(DamagedDirectory, ATornTailIsDropped) {
  const std::vector<std::byte> log = files_.Contents(kLogPath);
  const auto expected = AfterSteps(Life::kSteps - 1);
  for (size_t size = last_frame_; size < log.size(); size += 13) {
    files_.Set(kLogPath, std::span(log).first(size));
    Life life;
    Must(Reopen(life));
    ASSERT_TRUE(life.Tables() == expected);
    ASSERT_EQ(files_.Contents(kLogPath).size(), last_frame_);
  }
}

TEST_F(DamagedDirectory, AnyOtherChangedByteIsReportedAndLeftAsItIs) {
  for (const std::string path :
       {kLogPath, "/data/snapshot-00000002", "/data/catalog", "/data/newest"}) {
    const std::vector<std::byte> good = files_.Contents(path);
    for (size_t at = 0; at < (path == kLogPath ? last_frame_ : good.size());
         at += at < 60 ? 1 : 41) {
      std::vector<std::byte> bad = good;
      bad[at] ^= std::byte{4};
      files_.Set(path, bad);
      ASSERT_THAT(Reopen().ToString(), testing::HasSubstr(path)) << at;
      ASSERT_EQ(files_.Contents(path), bad);
    }
    files_.Set(path, good);
  }
}

TEST_F(DamagedDirectory, AfterACleanStopEvenTheLastWriteIsChecked) {
  {
    Life life;
    Must(life.Open(files_));
    Must(WriteTo(life.shard, "a", WriteKind::kPush, {1}, 1));
    Must(life.directory->Close());
  }
  std::vector<std::byte> log = files_.Contents("/data/log-00000003");
  std::fill(log.begin() + 100, log.end(), std::byte());
  files_.Set("/data/log-00000003", log);
  EXPECT_FAILS(Reopen(), kDataLoss, "truncate it to 16 bytes");
  files_.Set("/data/log-00000003", std::span(log).first(16));
  Must(Reopen());
}

TEST_F(DamagedDirectory, AMissingFileIsNamed) {
  Must(Life().Open(files_));
  for (const auto& [file, text] :
       {std::pair("/data/catalog", "catalog is missing"),
        {kLogPath, "log-00000002 is missing"},
        {"/data/log-00000003", "log-00000003 is missing"},
        {"/data/snapshot-00000002", "a later snapshot"}}) {
    Must(files_.Rename(file, "/aside"));
    EXPECT_FAILS(Reopen(), kDataLoss, text);
    Must(files_.Rename("/aside", file));
  }
}

TEST(DataDirectory, TheLossOfItsOnlyRowsMustBeAcceptedByHand) {
  for (const auto& [mode, path] :
       {std::pair(kCheckpoint, "/data/snapshot-00000001"),
        {kLog, "/data/log-00000000"}}) {
    MemoryFileSystem files;
    {
      Life life;
      Must(life.Open(files, mode));
      life.DoFrom(0, 3);
      Must(life.directory->Close());
    }
    Must(files.Remove(path));
    EXPECT_FAILS(
        Life().Open(files, mode), kDataLoss,
        std::string(path) +
            " is missing. To give up what it held, remove /data/newest");
    Must(files.Remove("/data/newest"));
    Life life;
    Must(life.Open(files, mode));
    EXPECT_TRUE(ContentsOf(life.shard, "a").empty());
  }
}

TEST(DataDirectory, ADropThatFailedTakesNoLaterWriteWithIt) {
  for (const auto fault :
       {MemoryFileSystem::kOnce, MemoryFileSystem::kForGood}) {
    for (int failing = 0;; ++failing) {
      SCOPED_TRACE(failing);
      MemoryFileSystem files(failing);
      {
        Life life;
        Must(life.Open(files, kFsync));
        life.DoFrom(0, 5);
        Catalog& catalog = life.shard.catalog();
        files.FailStep(failing, fault);
        if (catalog.Drop(Must(catalog.Find("b"))->record.id).ok()) {
          ASSERT_GT(failing, 5);
          break;
        }
        files.Mend();
        Must(life.Do(5));
      }
      Life next;
      Must(next.Open(files, kFsync));
      ASSERT_TRUE(next.Tables() == AfterSteps(6));
    }
  }
}

TEST_F(DamagedDirectory, OneThatIsInUseOrAnotherShardsIsRefused) {
  EXPECT_FAILS(Life(1, 2).Open(files_), kFailedPrecondition,
               "belongs to --shard 0 --shards 1 --slots 4");
  Life life;
  Must(life.Open(files_));
  EXPECT_FAILS(Reopen(), kFailedPrecondition, "in use by another server");
}

TEST_F(DamagedDirectory, ADroppedTableStaysDroppedAndTheOtherIsWhole) {
  uint64_t id = 0;
  {
    Life life;
    Must(life.Open(files_));
    id = Must(life.shard.catalog().Find("a"))->record.id;
    Must(life.shard.catalog().Drop(id));
  }
  Life life;
  Must(life.Open(files_));
  EXPECT_FAILS(life.shard.catalog().Find(id), kNotFound, "dropped");
  EXPECT_TRUE(life.Untimed("b") == AfterSteps().second);
}

// Adam's steps do not commute, so the log must have each slot's exact order.
TEST(Concurrent, CommittedWritesSurviveAPowerLossThroughCompactions) {
  constexpr int kThreads = 3;
  constexpr int kWrites = 150;
  MemoryFileSystem files;
  Contents expected;
  {
    Life life;
    const auto durability = Must(
        Durability::Open(files, {"/data", kFsync, 0, 4096}, life.shard.engine));
    Must(life.Do(0));
    const auto write = [&](int thread) {
      std::mt19937_64 random(thread);
      const auto compacted = [&] {
        return !files.Open("/data/log-00000001", FileSystem::kRead).ok() &&
               !files.Open("/data/log-00000000", FileSystem::kRead).ok();
      };
      for (int i = 0; i < kWrites || !compacted(); ++i) {
        Must(WriteTo(life.shard, "a",
                     i % 5 == 0 ? WriteKind::kErase : WriteKind::kPush,
                     RandomKeys(random, 30, 500), i));
        const auto committed = std::make_shared<std::promise<absl::Status>>();
        auto status = committed->get_future();
        durability->Commit([committed](const absl::Status& result) {
          committed->set_value(result);
        });
        Must(status.get());
      }
    };
    std::vector<std::future<void>> writers(kThreads);
    for (int i = 0; i < kThreads; ++i)
      writers[i] = std::async(std::launch::async, write, i);
    for (auto& writer : writers) writer.get();
    expected = ContentsOf(life.shard, "a");
  }
  files.LosePower(/*holes=*/true);
  Life next;
  Must(next.Open(files));
  EXPECT_TRUE(ContentsOf(next.shard, "a") == expected);
}

}  // namespace
}  // namespace sherwood
