// Whose saves build on which, folding them, and how little of them is read.

#include "storage/checkpoint/fold.h"
#include "tests/server/shards.h"
#include "tests/support/threads.h"

namespace sherwood {
namespace {

Manifest SaveFor(Shards& shards, const std::string& job,
                 const std::string& name, const std::string& base = "") {
  return Must(shards.Wait(Must(shards.Begin(
      {.checkpoint = {name}, .incremental = true, .base = base, .job = job}))));
}

absl::StatusOr<Manifest> FoldNamed(const CheckpointDirectory& directory,
                                   const std::string& name) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(directory, name));
  return Fold(
      checkpoint, [](uint64_t) { return absl::OkStatus(); }, /*most_keys=*/500);
}

TEST_F(SavedTest, ABackupNeitherJoinsNorEndsAJobsChain) {
  EXPECT_FALSE(SaveFor(shards_, "trainer", "0").is_increment());
  shards_.Write(WriteKind::kErase, {1, 2});
  for (int backup = 0; backup < 20; ++backup) {
    shards_.Write(WriteKind::kPush, {Key(10 + backup)});
    Must(shards_.Save(absl::StrCat("backup", backup)));
  }
  const Manifest next = SaveFor(shards_, "trainer", "1");
  EXPECT_EQ(next.tables[0].base.name, "0");
  EXPECT_LT(next.bytes(), base_.bytes() / 20);
  Must(shards_.directory.Delete("backup19"));
  EXPECT_TRUE(SavedRows(shards_.directory, "1") == shards_.Rows());
}

TEST_F(SavedTest, ANamedBaseServesForAsLongAsItIsUsed) {
  for (int day = 0; day < 20; ++day) {
    const std::string name = absl::StrCat("day", day);
    shards_.Write(WriteKind::kErase, {Key(day)});
    EXPECT_EQ(SaveFor(shards_, "daily", name, "base").tables[0].base.name,
              "base");
    EXPECT_TRUE(SavedRows(shards_.directory, name) == shards_.Rows());
  }
  // The servers track no changes since this one any more.
  EXPECT_FALSE(SaveFor(shards_, "daily", "late", "day0").is_increment());
  EXPECT_FAILS(
      shards_.Begin({.checkpoint = {"x"}, .incremental = true, .base = "typo"}),
      kNotFound, "'typo'");
  EXPECT_FAILS(shards_.directory.Read("x"), kNotFound, "'x'");
}

TEST_F(SavedTest, NothingBuildsOnACheckpointThatIsBeingOverwritten) {
  Must(shards_.directory.Create({"base", 7}, /*overwrite=*/true, {}));
  EXPECT_FALSE(Must(shards_.Save("next", true)).is_increment());
  EXPECT_FAILS(
      shards_.Begin({.checkpoint = {"x"}, .incremental = true, .base = "base"}),
      kFailedPrecondition, "being overwritten");
}

// Shard 1 has every part in view, and is slow to write the manifest.
TEST_F(SavedTest,
       AnOverwriteThatIsCancelledAsItIsPublishedLosesNeitherCheckpoint) {
  shards_.Write(WriteKind::kErase, Range(5));
  files_.Hang("/saves/base/manifest");
  const CheckpointRef next =
      Must(shards_.Begin("base", false, /*overwrite=*/true));
  WaitUntil([&] {
    return std::ranges::any_of(
        Must(files_.List("/saves/base")),
        [](const std::string& file) { return file.starts_with("manifest."); });
  });
  {
    const std::jthread cancel([&] { Must(shards_.directory.Discard(next)); });
    WaitUntil([&] { return !shards_.directory.ReadNote(next).ok(); });
    files_.Hang("");
  }
  EXPECT_TRUE(SavedRows(shards_.directory, "base") == shards_.Rows());
}

TEST_F(SavedTest, AFoldSparesAnotherFoldAndAnOverwrite) {
  shards_.Write(WriteKind::kErase, Range(5));
  for (const bool overwrites : {false, true}) {
    Must(shards_.Save("next", true, /*overwrite=*/true));
    Checkpoint checkpoint = Must(Checkpoint::Open(shards_.directory, "next"));
    bool is_first = true;
    const auto meanwhile = [&](uint64_t) {
      if (!std::exchange(is_first, false)) return absl::OkStatus();
      if (!overwrites) return FoldNamed(shards_.directory, "next").status();
      shards_.Write(WriteKind::kErase, Range(10));
      return shards_.Save("next", false, /*overwrite=*/true).status();
    };
    EXPECT_FALSE(Fold(checkpoint, meanwhile).ok());
    EXPECT_TRUE(SavedRows(shards_.directory, "next") == shards_.Rows());
  }
}

TEST_F(SavedTest, ABaseStaysWhileAnotherServerMayYetFinishItsIncrement) {
  Checkpoints& first = shards_.servers[0].checkpoints;
  const SavePlan plan = Must(first.saver.Begin({.checkpoint = {"next", 7},
                                                .incremental = true,
                                                .tables = {{shards_.id()}}}));
  Must(Await([&] { return first.saver.Poll(plan.checkpoint); }));
  EXPECT_FAILS(first.Delete("base"), kFailedPrecondition, "'next' is still");
  Must(first.Delete("next"));
  Must(first.Delete("base"));
}

TEST_F(SavedTest, AScheduledSaveStaysOutOfARestoresWay) {
  const SavePlan scheduled = {.checkpoint = {"timed"}, .is_scheduled = true};
  Checkpoints& first = shards_.servers[0].checkpoints;
  Must(first.restorer.Check({RandomId(), "base"}));
  EXPECT_FAILS(shards_.Begin(scheduled), kFailedPrecondition, "a restore");
}

// Three jobs have saves under way at once, of one table, on their own bases or
// on any. Some are folded later.
TEST(Concurrent, OverlappingSavesOfSeveralJobsEachHoldTheirOwnMoment) {
  MemoryFileSystem files;
  std::mt19937_64 random(2);
  Shards shards(files, 2, 8);
  shards.Create({"t", 2, Adagrad()});
  std::map<std::string, Contents> expected;
  std::vector<std::string> saved;
  std::array<CheckpointRef, 3> running;
  int increments = 0;
  for (int round = 0; round < 40; ++round) {
    shards.Write(WriteKind::kErase,
                 RandomKeys(random, random() % 10 == 0 ? 2500 : 60, 2000));
    shards.Write(WriteKind::kPush, RandomKeys(random, random() % 600, 2000),
                 random());
    const size_t job = random() % running.size();
    if (running[job].id != 0) {
      increments += Must(shards.Wait(running[job])).is_increment();
      saved.push_back(running[job].name);
    }
    const auto any = [&](int one_in) {
      return saved.empty() || random() % one_in > 0
                 ? ""
                 : saved[random() % saved.size()];
    };
    if (const std::string name = any(5); !name.empty())
      Must(FoldNamed(shards.directory, name));
    const std::string name = std::to_string(round);
    expected[name] = shards.Rows();
    running[job] = Must(shards.Begin({.checkpoint = {name},
                                      .incremental = true,
                                      .base = any(4),
                                      .job = std::to_string(job)}));
  }
  for (const CheckpointRef& last : running) Must(shards.Wait(last));
  for (const auto& [name, rows] : expected)
    ASSERT_TRUE(SavedRows(shards.directory, name) == rows) << name;
  EXPECT_GT(increments, 20);
}

TEST(Save, AFoldThatFailsAtAnyStepLeavesTheSameRows) {
  for (int failing = 0;; ++failing) {
    SCOPED_TRACE(failing);
    MemoryFileSystem files(failing);
    Shards shards(files, 2, 4);
    shards.Create({"t", 2});
    shards.Write(WriteKind::kPush, Range(50));
    Must(shards.Save("first"));
    shards.Write(WriteKind::kErase, Range(10));
    Must(shards.Save("second", true));
    const Contents second = shards.Rows();
    files.FailStep(failing, failing % 2 ? MemoryFileSystem::kOnce
                                        : MemoryFileSystem::kForGood);
    const bool folded = FoldNamed(shards.directory, "second").ok();
    const bool struck = files.Mend();
    files.LosePower(/*holes=*/true);
    ASSERT_TRUE(SavedRows(shards.directory, "second") == second);
    if (!folded) Must(FoldNamed(shards.directory, "second"));

    // Its base can go, and its job's chain goes on.
    Must(shards.directory.Delete("first"));
    shards.Write(WriteKind::kPush, Range(10, 45));
    ASSERT_EQ(Must(shards.Save("third", true)).tables[0].base.name, "second");
    ASSERT_TRUE(SavedRows(shards.directory, "third") == shards.Rows());
    if (struck) continue;
    ASSERT_GT(failing, 20);
    break;
  }
}

TEST(Save, AReaderSkipsOtherTablesAndSlotsEvenOfRowsThatWritesHandedOver) {
  MemoryFileSystem files;
  Shards shards(files, 1, 64);
  shards.Create({"t", 500});
  shards.Create({"u", 500});
  const Keys keys = Range(8000);
  shards.Write(WriteKind::kPush, keys);
  Must(WriteTo(shards.servers[0].shard, "u", WriteKind::kPush, keys, 1));
  const Contents expected = shards.Rows();
  const CheckpointRef ref = Must(shards.Begin("all", false));
  files.Hang("/saves/");
  shards.Write(WriteKind::kErase, keys);
  files.Hang("");
  const Manifest manifest = Must(shards.Wait(ref));

  Checkpoint checkpoint = Must(Checkpoint::Open(shards.directory, ref));
  Contents found;
  for (uint32_t quarter = 0; quarter < 4; ++quarter) {
    const Checkpoint::Selection selection = {
        "t", KeyRange::Of(4, [&](uint32_t slot) { return slot == quarter; })};
    uint64_t bytes = 0;
    Must(checkpoint.Read(selection, [&](const RowsChunk& chunk) {
      bytes += chunk.file_bytes;
      AddRows(chunk.keys, chunk.rows, found);
      return absl::OkStatus();
    }));
    EXPECT_LT(bytes, manifest.bytes() / 8 * 3 / 2);
    EXPECT_NEAR(Must(checkpoint.FileBytes({&selection, 1})),
                manifest.bytes() / 8.0, 10);
  }
  EXPECT_TRUE(found == expected);
  const Checkpoint::Selection all = {"t"};
  Must(checkpoint.Verify({&all, 1}, [](uint64_t) { return absl::OkStatus(); }));
}

}  // namespace
}  // namespace sherwood
