// What a restore loads, refuses, and leaves after a fault.

#include "server/main/sweeper.h"
#include "tests/server/shards.h"

namespace sherwood {
namespace {

TEST_F(SavedTest, WeightsOnlyKeepsTheStartOfEachRow) {
  Shards other(files_, 1, 4);
  Must(other.Restore("base", false, /*weights_only=*/true));
  Contents expected = shards_.Rows();
  for (auto& [key, row] : expected) row.resize(8 + 2 * 4);
  EXPECT_TRUE(other.Rows() == expected);
  EXPECT_FAILS(other.Restore("base", /*live=*/true), kFailedPrecondition,
               "optimizer is sgd");
}

TEST_F(SavedTest, ARestoreFromBadFilesNamesThemAndChangesNothing) {
  shards_.Write(WriteKind::kErase, {1});
  Must(shards_.Save("next", true));
  shards_.Write(WriteKind::kPush, {7});
  const Contents before = shards_.Rows();
  const uint64_t id = shards_.id();
  for (const std::string folder : {"/saves/base", "/saves/next"}) {
    for (const std::string& name : Must(files_.List(folder))) {
      const std::string path = absl::StrCat(folder, "/", name);
      const std::vector<std::byte> good = files_.Contents(path);
      for (size_t at = 0; at < good.size(); at += 1 + good.size() / 25) {
        std::vector<std::byte> bad = good;
        bad[at] ^= std::byte{1};
        for (const Bytes bytes : {Bytes(bad), Bytes(good).first(at)}) {
          files_.Set(path, bytes);
          ASSERT_THAT(shards_.Restore("next").ToString(),
                      testing::HasSubstr(path))
              << at;
        }
      }
      std::vector<std::byte> newer = good;
      newer[12] = std::byte{99};
      files_.Set(path, newer);
      EXPECT_THAT(shards_.Restore("next").ToString(),
                  testing::HasSubstr(path + " has format version 99"));
      Must(files_.Remove(path));
      EXPECT_FAILS(shards_.Restore("next"), kDataLoss, path);
      files_.Set(path, good);
    }
  }
  EXPECT_EQ(shards_.id(), id);
  EXPECT_TRUE(shards_.Rows() == before);
}

TEST_F(SavedTest, RowsThatWouldNotFitAreRefusedBeforehand) {
  Shards small(files_, 1, 1, {}, 100'000);
  EXPECT_FAILS(small.Restore("base"), kResourceExhausted, "MiB more memory");
  EXPECT_TRUE(small.servers[0].shard.catalog().List().empty());

  Shards durable(files_, 1, 1, {"/data"});
  files_.LeaveFree(1 << 20);
  EXPECT_FAILS(durable.Restore("base"), kResourceExhausted, "MiB in /data");
  EXPECT_TRUE(durable.servers[0].shard.catalog().List().empty());
  files_.LeaveFree(5 << 18);
  Must(durable.Restore("base"));

  // A snapshot has the other tables too.
  Shards snapshots(files_, 1, 1, {"/other", DurabilityMode::kCheckpoint});
  snapshots.Create({"other", 64});
  Must(WriteTo(snapshots.servers[0].shard, "other", WriteKind::kPush,
               Range(1000), 1));
  files_.LeaveFree(5 << 18);
  EXPECT_FAILS(snapshots.Restore("base"), kResourceExhausted, "MiB in /other");
}

TEST_F(SavedTest, ALiveRestoreUndoesEveryKindOfWrite) {
  const Contents base = shards_.Rows();
  shards_.Write(WriteKind::kPush, Range(10));
  Must(shards_.Save("next", true));
  Shards serving(files_, 3, 4);
  for (const WriteKind kind :
       {WriteKind::kPush, WriteKind::kAssign, WriteKind::kErase}) {
    for (const char* name : {"base", "next"}) {
      Must(serving.Restore("base", /*live=*/true));
      serving.Write(kind, Range(200, 2900));
      Must(serving.Restore(name, /*live=*/true));
      EXPECT_TRUE(serving.Rows() == (name[0] == 'b' ? base : shards_.Rows()));
    }
  }
}

// These rows just fill a map when whole, and need more memory when split.
TEST(Restore, RowsThatAreKeptWholeStaySoAndTakeNoMoreMemory) {
  constexpr size_t kRowCount = 42 * 32;
  size_t bytes[2] = {};
  for (const bool whole : {false, true}) {
    MemoryFileSystem files;
    Contents rows;
    for (int life = 0; life < 2; ++life) {
      Shards shards(files, 1, 1, {"/data"});
      TestShard& shard = shards.servers[0].shard;
      if (life == 0) {
        Must(shard.catalog().Install(
            {.id = 1,
             .version = 1,
             .config = Must(Complete({"t", 16, Adagrad()})),
             .keeps_rows_whole = whole},
            false));
        shards.Write(WriteKind::kPush, Range(kRowCount));
        rows = shards.Rows();
        Must(shards.Save("s"));
        Must(shards.Restore("s"));
        Must(shards.servers[0].durability->Persist({}));
      }
      const Catalog::Table table = Must(shard.catalog().Find("t"));
      EXPECT_EQ(table->record.keeps_rows_whole, whole);
      EXPECT_TRUE(shards.Rows() == rows);
      shard.cell(0, *table->rows).Compact();
      bytes[whole ? 1 : 0] = shard.Usage(*table).bytes;
    }
  }
  EXPECT_LT(bytes[1], bytes[0]);
}

TEST(Restore, ALiveOneThatCannotFitChangesNothing) {
  MemoryFileSystem files;
  Shards trainer(files, 1, 4), serving(files, 1, 4, {}, 2 << 20);
  trainer.Create({"t", 16});
  Contents served;
  for (int round = 0;; ++round) {
    trainer.Write(WriteKind::kPush, Range(size_t{1500} * (round + 1)), round);
    Must(trainer.Save(std::to_string(round), true));
    const absl::Status restored =
        serving.Restore(std::to_string(round), /*live=*/true);
    if (restored.ok()) served = trainer.Rows();
    ASSERT_TRUE(serving.Rows() == served);
    if (restored.ok()) continue;
    EXPECT_FAILS(restored, kResourceExhausted, "MiB more memory");
    EXPECT_GT(round, 8);
    return;
  }
}

TEST_F(SavedTest, ACheckTakesNoMemoryUntilItIsConfirmed) {
  Shards other(files_, 1, 2);
  auto& [shard, durability, checkpoints] = other.servers[0];
  RestorePlan plan = {1, "base"};
  Must(
      Await([&] { return other.servers[0].checkpoints.restorer.Check(plan); }));
  EXPECT_EQ(shard.memory().committed_bytes(), 0);
  plan.confirm = true;
  Must(checkpoints.restorer.Check(plan));
  const size_t claimed = shard.memory().committed_bytes();
  Must(checkpoints.restorer.Commit(plan.id));
  Must(other.AwaitLoad());
  EXPECT_GT(claimed, shard.memory().used_bytes() * 8 / 10);
}

TEST_F(SavedTest, AGuardedTableThatIsWrittenDuringTheCheckIsNamed) {
  Restorer& restorer = shards_.servers[0].checkpoints.restorer;
  RestorePlan plan = {.id = 1, .checkpoint = "base", .open_tables = {"mine"}};
  Must(Await([&] { return restorer.Check(plan); }));
  EXPECT_TRUE(Must(restorer.Check(plan)).written.empty());
  shards_.Write(WriteKind::kPush, Range(10));
  plan.confirm = true;
  EXPECT_THAT(Must(restorer.Check(plan)).written, testing::ElementsAre("t"));
  EXPECT_FAILS(restorer.Commit(plan.id), kFailedPrecondition, "roll back");
}

TEST(Restore, ACappedTableComesBackWholeOnAnyNumberOfShards) {
  MemoryFileSystem files;
  Shards trainer(files, 1, 16);
  trainer.Create({.name = "t", .dim = 1, .retention = {.max_rows = 200}});
  for (Key key = 0; key < 1000; key += 50)
    trainer.Write(WriteKind::kPush, Range(50, key));
  Must(trainer.Save("full"));
  std::deque<Shards> clusters;
  std::deque<Sweeper> sweepers;
  for (const uint32_t count : {2, 3, 16}) {
    for (auto& server : clusters.emplace_back(files, count, 16).servers)
      sweepers.emplace_back(server.shard.engine, *server.durability);
    Must(clusters.back().Restore("full"));
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  for (Shards& cluster : clusters)
    EXPECT_TRUE(cluster.Rows() == trainer.Rows());
}

// After the fault, either the restore rolls forward or another follows it.
TEST(Restore, ALiveOneThatIsCutShortLeavesNoMixture) {
  int went_back = 0;
  for (const bool go_back : {false, true}) {
    for (int failing = 0;; ++failing) {
      SCOPED_TRACE(failing);
      MemoryFileSystem files(failing);
      Shards trainer(files, 1, 4);
      trainer.Create({"t", 2});
      trainer.Write(WriteKind::kPush, Range(50));
      Must(trainer.Save("base"));
      const Contents base = trainer.Rows();
      trainer.Write(WriteKind::kPush, Range(10, 45));
      Must(trainer.Save("next", true));
      Contents before;
      {
        Shards live(files, 1, 4, {"/data"});
        Must(live.Restore("base"));
        if (!go_back) live.Write(WriteKind::kPush, {1000});
        Must(live.servers[0].durability->Persist({}));
        before = live.Rows();
        files.FailStep(failing, MemoryFileSystem::kForGood);
        const bool restored = live.Restore("next", true).ok();
        if (!files.Mend()) break;
        Catalog& catalog = live.servers[0].shard.catalog();
        const bool decided = Must(catalog.FindAvailable(live.id()))
                                 ->record.origin.checkpoint.name == "next";
        EXPECT_EQ(catalog.FindLoaded(live.id()).ok(), restored || !decided);
        if (go_back && live.Restore("base", true).ok()) {
          EXPECT_TRUE(live.Rows() == base);
          ++went_back;
        }
      }
      if (go_back) continue;
      Shards next(files, 1, 4, {"/data"});
      Must(next.AwaitLoad());
      EXPECT_TRUE(next.Rows() == before || next.Rows() == trainer.Rows());
    }
  }
  EXPECT_GT(went_back, 5);
}

TEST(Restore, ACrashAtAnyStepRollsForwardOrChangesNothing) {
  for (const bool live : {false, true}) {
    int rolled_forward = 0;
    for (int failing = 0;; ++failing) {
      SCOPED_TRACE(failing);
      MemoryFileSystem files(failing);
      Contents saved, before;
      {
        Shards shards(files, 1, 4, {"/data"});
        shards.Create({"t", 2});
        shards.Write(WriteKind::kPush, Range(50));
        Must(shards.Save("saved"));
        saved = shards.Rows();
        shards.Write(WriteKind::kPush, Range(50, 25));
        Must(shards.servers[0].durability->Persist({}));
        before = shards.Rows();
        files.FailStep(failing, MemoryFileSystem::kForGood);
        const bool restored = shards.Restore("saved", live).ok();
        if (restored) before = saved;
      }
      const bool struck = files.Mend();
      files.LosePower(/*holes=*/false);
      Shards next(files, 1, 4, {"/data"});
      Must(next.AwaitLoad());
      const bool decided = Must(next.servers[0].shard.catalog().Find("t"))
                               ->record.origin.restore_id != 0;
      ASSERT_TRUE(next.Rows() == (decided ? saved : before));
      rolled_forward += decided ? 1 : 0;
      if (!struck) break;
    }
    EXPECT_GT(rolled_forward, 5);
  }
}

}  // namespace
}  // namespace sherwood
