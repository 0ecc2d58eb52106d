// Saves, increments and their chains.

#include "tests/server/shards.h"
#include "tests/support/threads.h"

namespace sherwood {
namespace {

// Saves are whole, incremental or cancelled, and are written under. Each is
// then restored live on a serving cluster, and now and then the trainer moves
// to a cluster of another shape.
TEST(Concurrent, RandomSavesAndRestoresMatchTheTablesAtTheirBegin) {
  MemoryFileSystem files;
  std::mt19937_64 random(1);
  auto trainer = std::make_unique<Shards>(files, 2, 8);
  Shards serving(files, 3, 16);
  trainer->Create({"t", 2, Adam()});
  const auto train = [&] {
    trainer->Write(WriteKind::kErase,
                   RandomKeys(random, random() % 8 == 0 ? 3000 : 40, 2000));
    trainer->Write(WriteKind::kPush, RandomKeys(random, random() % 600, 2000),
                   random());
  };
  int increments = 0;
  for (int round = 0; round < 30; ++round) {
    SCOPED_TRACE(round);
    const std::string name = std::to_string(round);
    train();
    const Contents expected = trainer->Rows();
    const CheckpointRef checkpoint =
        Must(trainer->Begin(name, random() % 6 > 0));
    train();
    if (random() % 6 == 0) {
      for (auto server = trainer->servers.rbegin();
           server != trainer->servers.rend(); ++server)
        Must(server->checkpoints.saver.Cancel(checkpoint));
      if (trainer->directory.Read(name).ok())
        Must(trainer->directory.Delete(name));
      continue;
    }
    const Manifest manifest = Must(trainer->Wait(checkpoint));
    increments += manifest.tables[0].base.id != 0 ? 1 : 0;
    ASSERT_EQ(manifest.tables[0].usage.rows, expected.size());
    ASSERT_TRUE(SavedRows(trainer->directory, name) == expected);
    if (random() % 3 > 0) {
      Must(serving.Restore(name, /*live=*/true));
      ASSERT_TRUE(serving.Rows() == expected);
    }
    if (random() % 4 == 0) {
      trainer =
          std::make_unique<Shards>(files, 1 + random() % 3, 4 << random() % 3);
      Must(trainer->Restore(name));
      ASSERT_TRUE(trainer->Rows() == expected);
    }
  }
  EXPECT_GT(increments, 8);
}

TEST_F(SavedTest, AnIncrementHoldsOnlyWhatChanged) {
  shards_.Write(WriteKind::kErase, {1, 2});
  shards_.Write(WriteKind::kPush, {2, 3, 5000});
  const Manifest increment = Must(shards_.Save("next", true));
  EXPECT_EQ(increment.tables[0].base.name, "base");
  Keys rows, erased;
  Must(
      Must(Checkpoint::Open(shards_.directory, "next"))
          .Read({.table = "t", .since = base_.id}, [&](const RowsChunk& chunk) {
            std::ranges::copy(
                chunk.keys,
                std::back_inserter(chunk.rows.empty() ? erased : rows));
            return absl::OkStatus();
          }));
  EXPECT_THAT(rows, testing::UnorderedElementsAre(2, 3, 5000));
  EXPECT_EQ(erased, Keys{1});
  EXPECT_LT(increment.bytes(), base_.bytes() / 50);

  EXPECT_FAILS(shards_.directory.Delete("base"), kFailedPrecondition,
               "'next' is an increment");
  Must(shards_.directory.Delete("next"));
  Must(shards_.directory.Delete("base"));
  EXPECT_TRUE(Must(files_.List("/saves")).empty());
}

TEST_F(SavedTest, PastABoundOnErasuresTheSlotIsSavedWhole) {
  Keys in_slot_0 = Range(2000);
  std::erase_if(in_slot_0, [](Key key) { return SlotOf(key, 2) != 0; });
  shards_.Write(WriteKind::kErase, in_slot_0);
  EXPECT_EQ(Must(shards_.Save("next", true)).tables[0].whole,
            (std::vector{true, false}));
  Shards other(files_, 1, 1);
  Must(other.Restore("base"));
  Must(other.Restore("next", /*live=*/true));
  EXPECT_TRUE(other.Rows() == shards_.Rows());
}

TEST_F(SavedTest, AnIncrementBuildsOnNoChainThatLacksAFile) {
  std::string root = "base";
  for (int file = 0; file < 3; ++file) {
    const std::string middle = absl::StrCat("middle", file);
    const Manifest increment = Must(shards_.Save(middle, true));
    ASSERT_EQ(increment.tables[0].base.name, root);
    const std::string folder = "/saves/" + root;
    const std::string path =
        absl::StrCat(folder, "/", Must(files_.List(folder))[file]);
    Must(files_.Remove(path));
    std::set<CheckpointRef> sound;
    EXPECT_FAILS(shards_.directory.CheckChain({middle, increment.id}, sound),
                 kDataLoss, path);
    shards_.Write(WriteKind::kErase, {Key(file)});
    root = absl::StrCat("root", file);
    EXPECT_EQ(Must(shards_.Save(root, true)).tables[0].base.id, 0);
    EXPECT_TRUE(SavedRows(shards_.directory, root) == shards_.Rows());
  }
}

TEST_F(SavedTest, NothingThatIsNotOursIsRemoved) {
  Must(files_.MakeDirectory("/saves/notes"));
  files_.Set("/saves/notes/plan.txt", {});
  EXPECT_FAILS(shards_.Save("notes"), kAlreadyExists, "exists");
  EXPECT_FAILS(shards_.directory.Delete("notes"), kFailedPrecondition,
               "plan.txt");
  EXPECT_FAILS(shards_.directory.Delete("../saves"), kInvalidArgument,
               "not a checkpoint name");
  std::vector<std::string> listed;
  Must(shards_.directory.ForEach([&](const std::string& name, const auto&) {
    listed.push_back(name);
    return true;
  }));
  EXPECT_EQ(listed, std::vector<std::string>{"base"});
}

TEST(Save, AFaultAtAnyStepLeavesEveryCheckpointWholeOrAbsent) {
  for (const auto fault :
       {MemoryFileSystem::kOnce, MemoryFileSystem::kForGood}) {
    for (int failing = 0;; ++failing) {
      SCOPED_TRACE(failing);
      MemoryFileSystem files(failing);
      Shards shards(files, 2, 4);
      shards.Create({"t", 2});
      shards.Write(WriteKind::kPush, Range(50));
      Must(shards.Save("first"));
      const Contents first = shards.Rows();
      shards.Write(WriteKind::kErase, Range(10));
      shards.Write(WriteKind::kPush, Range(10, 45));
      files.FailStep(failing, fault);
      const bool saved = shards.Save("second", true).ok();
      while (!shards.servers[0].checkpoints.saver.CheckIdle("second").ok())
        std::this_thread::yield();
      if (!files.Mend()) {
        ASSERT_GT(failing, 25);
        break;
      }
      files.LosePower(/*holes=*/true);
      ASSERT_TRUE(SavedRows(shards.directory, "first") == first);
      // The name is free again, and the erasures have not been lost.
      if (!saved && !shards.directory.Read("second").ok())
        Must(shards.Save("second", true));
      ASSERT_TRUE(SavedRows(shards.directory, "second") == shards.Rows());
    }
  }
}

TEST_F(SavedTest, OverwritingSparesWhatAnIncrementNeeds) {
  shards_.Write(WriteKind::kPush, {1});
  EXPECT_FAILS(shards_.Save("base"), kAlreadyExists, "overwrite");
  Must(shards_.Save("next", true));
  EXPECT_FAILS(shards_.Save("base", false, /*overwrite=*/true),
               kFailedPrecondition, "'next' is an increment");
  for (int round = 0; round < 3; ++round) {
    shards_.Write(WriteKind::kPush, Range(10, round * 5));
    Must(shards_.Save("next", true, /*overwrite=*/true));
    EXPECT_TRUE(SavedRows(shards_.directory, "next") == shards_.Rows());
    EXPECT_EQ(Must(files_.List("/saves/next")).size(), 3);
  }
}

TEST(Save, AFaultAtAnyStepOfOverwritingLeavesTheOldOrTheNew) {
  for (const auto fault :
       {MemoryFileSystem::kOnce, MemoryFileSystem::kForGood}) {
    for (int failing = 0;; ++failing) {
      SCOPED_TRACE(failing);
      MemoryFileSystem files(failing);
      Shards shards(files, 2, 4);
      shards.Create({"t", 2});
      shards.Write(WriteKind::kPush, Range(50));
      Must(shards.Save("best"));
      const Contents old = shards.Rows();
      shards.Write(WriteKind::kPush, Range(10, 45));
      files.FailStep(failing, fault);
      const bool saved = shards.Save("best", false, /*overwrite=*/true).ok();
      for (auto& server : shards.servers)
        WaitUntil(
            [&] { return server.checkpoints.saver.CheckIdle("best").ok(); });
      if (!files.Mend()) {
        ASSERT_GT(failing, 20);
        break;
      }
      files.LosePower(/*holes=*/true);
      const Contents found = SavedRows(shards.directory, "best");
      ASSERT_TRUE(found == shards.Rows() || (!saved && found == old));
      Must(shards.Save("best", false, /*overwrite=*/true));
      ASSERT_EQ(Must(files.List("/saves/best")).size(), 3);
    }
  }
}

TEST(Concurrent, AHungFolderFailsTheSaveAndNoWrite) {
  MemoryFileSystem files;
  Shards shards(files, 1, 4, {}, 32 << 20);
  shards.Create({"t", 1000});
  const Keys keys = Range(4000);
  shards.Write(WriteKind::kPush, keys);
  const CheckpointRef checkpoint = Must(shards.Begin("hung", false));
  files.Hang("/saves/");
  shards.Write(WriteKind::kErase, keys);
  EXPECT_FAILS(shards.Wait(checkpoint), kAborted, "--checkpoint-dir hangs");
  shards.Write(WriteKind::kPush, Range(10));

  files.Hang("");
  WaitUntil([&] {
    return shards.servers[0].checkpoints.saver.CheckIdle("hung").ok();
  });
  Must(shards.Save("hung", true));
  EXPECT_TRUE(SavedRows(shards.directory, "hung") == shards.Rows());
}

}  // namespace
}  // namespace sherwood
