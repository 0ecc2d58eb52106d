// Saving and restoring, with the servers' own classes and no network.

#include <deque>
#include <future>

#include "core/random_id.h"
#include "server/checkpoints/checkpoints.h"
#include "tests/server/shard_helpers.h"
#include "tests/support/memory_file_system.h"

namespace sherwood {
namespace {

template <typename Poll>
absl::Status Await(Poll poll) {
  while (true) {
    ASSIGN_OR_RETURN(const TaskProgress progress, poll());
    if (progress.finished) return absl::OkStatus();
    std::this_thread::yield();
  }
}

// Shards that share a disk, and the steps that a client would take. They have
// one table, "t".
class Shards {
 public:
  Shards(MemoryFileSystem& files, uint32_t count, uint32_t slots,
         const DurabilityOptions& durable = {}, size_t memory_bytes = SIZE_MAX)
      : directory(files, "/saves") {
    Must(MakeDirectories(files, "/saves"));
    for (uint32_t i = 0; i < count; ++i)
      servers.emplace_back(files, directory, i, SlotMap::Fixed(slots, count),
                           durable, memory_bytes);
  }

  void Create(const TableConfig& config) {
    Spread(
        Must(servers[0].shard.catalog().Create(Must(Complete(config)), false)));
  }

  void Write(WriteKind kind, const Keys& keys, uint64_t seed = 1) {
    for (Server& server : servers)
      Must(WriteTo(server.shard, "t", kind, keys, seed));
  }

  Contents Rows() {
    Contents all;
    for (Server& server : servers) all.merge(ContentsOf(server.shard, "t"));
    return all;
  }

  absl::StatusOr<CheckpointRef> Begin(const std::string& name,
                                      bool incremental) {
    SavePlan plan = {.checkpoint = {name, RandomId()},
                     .incremental = incremental,
                     .tables = {{id()}}};
    for (Server& server : servers) {
      ASSIGN_OR_RETURN(plan, server.checkpoints.saver.Begin(plan));
    }
    return plan.checkpoint;
  }

  absl::StatusOr<Manifest> Wait(const CheckpointRef& checkpoint) {
    absl::Status status;
    for (Server& server : servers)
      status.Update(
          Await([&] { return server.checkpoints.saver.Poll(checkpoint); }));
    RETURN_IF_ERROR(status);
    return directory.Publish(checkpoint);
  }

  absl::StatusOr<Manifest> Save(const std::string& name,
                                bool incremental = false) {
    ASSIGN_OR_RETURN(const CheckpointRef checkpoint, Begin(name, incremental));
    return Wait(checkpoint);
  }

  absl::Status Restore(const std::string& name, bool live = false,
                       bool weights_only = false) {
    const RestorePlan plan = {RandomId(), name, {}, weights_only, live};
    for (Server& server : servers)
      RETURN_IF_ERROR(
          Await([&] { return server.checkpoints.restorer.Check(plan); }));
    ASSIGN_OR_RETURN(const auto decision,
                     servers[0].checkpoints.restorer.Commit(plan.id));
    Spread(decision.records[0]);
    return AwaitLoad();
  }

  absl::Status AwaitLoad() {
    for (Server& server : servers)
      RETURN_IF_ERROR(
          Await([&] { return server.checkpoints.loader.Poll({{id()}}); }));
    return absl::OkStatus();
  }

  uint64_t id() {
    return Must(servers[0].shard.catalog().Find("t"))->record.id;
  }

  struct Server {
    Server(FileSystem& files, const CheckpointDirectory& directory,
           uint32_t index, const SlotMap& map, const DurabilityOptions& durable,
           size_t memory_bytes)
        : shard(index, map, SystemMicros, memory_bytes),
          durability(Must(Durability::Open(files, durable, shard))),
          checkpoints(shard, directory, *durability) {}

    Shard shard;
    std::unique_ptr<Durability> durability;
    Checkpoints checkpoints;
  };

  const CheckpointDirectory directory;
  std::deque<Server> servers;

 private:
  void Spread(const TableRecord& record) {
    for (Server& server : servers)
      Must(server.shard.catalog().Install(record, false));
  }
};

Contents SavedRows(const CheckpointDirectory& directory,
                   const std::string& name) {
  Contents contents;
  Must(Must(Checkpoint::Open(directory, name))
           .Read({"t"}, [&](const RowsChunk& chunk) {
             AddRows(chunk.keys, chunk.rows, contents);
             return absl::OkStatus();
           }));
  return contents;
}

struct Preserved final : RowSink {
  void Preserve(uint32_t, std::span<const KeyMap::Entry> rows,
                size_t row_bytes) override {
    for (const auto& [key, row] : rows) batch.Add(key, row, row_bytes);
  }
  Contents contents() const {
    Contents all;
    AddRows(batch.keys, batch.rows, all);
    return all;
  }

  RowBatch batch;
};

// Between the reader's steps the table is written, and grows through splits.
TEST(Capture, HasEachRowOnceAsItWasWhileTheTableChanges) {
  for (const auto& [dim, rows] : {std::pair(34U, 9000), {400U, 600}}) {
    Shard shard(0, SlotMap::Fixed(1, 1), SystemMicros);
    Must(shard.catalog().Create(Must(Complete({"t", dim})), true));
    StoredTable& table = *Must(shard.catalog().Find("t"))->rows;
    Must(WriteTo(shard, "t", WriteKind::kPush, Range(rows), 1));
    std::mt19937_64 random(dim);
    const auto change = [&] {
      Must(WriteTo(shard, "t", WriteKind::kErase,
                   RandomKeys(random, rows / 20, rows), 0));
      Must(WriteTo(shard, "t", WriteKind::kPush,
                   RandomKeys(random, rows / 4, rows * 9), 2));
    };
    Preserved sinks[2];
    Capture captures[] = {{&sinks[0]}, {&sinks[1]}};
    Contents expected[2];
    for (const int i : {0, 1}) {
      expected[i] = ContentsOf(shard, "t");
      table.BeginCapture(0, i == 0 ? Capture::kFullSave : Capture::kSnapshot,
                         captures[i]);
      change();
    }
    int steps = 0;
    for (; captures[0].next_hash || captures[1].next_hash; ++steps) {
      table.ReadCapture(0, captures[steps % 2], sinks[steps % 2].batch);
      if (steps < 8) change();
    }
    EXPECT_GT(steps, 8);
    for (const int i : {0, 1})
      EXPECT_TRUE(sinks[i].contents() == expected[i]) << dim << " " << i;
  }
}

TEST(Capture, IncrementsStayRightWhenGenerationsRunOut) {
  MemoryFileSystem files;
  Shards shards(files, 1, 1);
  shards.Create({"t", 1});
  shards.Write(WriteKind::kPush, Range(100));
  Must(shards.Save("0"));
  StoredTable& table = *Must(shards.servers[0].shard.catalog().Find("t"))->rows;
  for (int round = 1; round <= 3; ++round) {
    shards.Write(WriteKind::kErase, {Key(50 + round)});
    for (int i = 0; i < 50'000; ++i) {
      if (i % 10'000 == 0)
        shards.Write(WriteKind::kPush, {Key(round * 10 + i / 10'000)});
      Capture snapshot = {};
      table.BeginCapture(0, Capture::kSnapshot, snapshot);
      table.changes(0).End(snapshot);
    }
    const Manifest increment = Must(shards.Save(std::to_string(round), true));
    EXPECT_LT(increment.bytes(), 500);
    EXPECT_TRUE(SavedRows(shards.directory, std::to_string(round)) ==
                shards.Rows());
  }
}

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
    ASSERT_EQ(manifest.tables[0].rows, expected.size());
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

class SavedTest : public testing::Test {
 protected:
  SavedTest() {
    shards_.Create({"t", 2, Adagrad()});
    shards_.Write(WriteKind::kPush, Range(3000));
    base_ = Must(shards_.Save("base"));
  }

  MemoryFileSystem files_;
  Shards shards_{files_, 2, 2};
  Manifest base_;
};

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
      newer[12] = std::byte{2};
      files_.Set(path, newer);
      EXPECT_THAT(shards_.Restore("next").ToString(),
                  testing::HasSubstr(path + " has format version 2"));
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
  files_.free_bytes = 90'000;
  EXPECT_FAILS(durable.Restore("base"), kResourceExhausted, "MiB in /data");
  EXPECT_TRUE(durable.servers[0].shard.catalog().List().empty());
  files_.free_bytes = 100'000;
  Must(durable.Restore("base"));

  // With no log, the other table is written again too.
  Shards snapshots(files_, 1, 1, {"/other", DurabilityMode::kCheckpoint});
  snapshots.Create({"other", 2});
  Must(WriteTo(snapshots.servers[0].shard, "other", WriteKind::kPush,
               Range(1000), 1));
  EXPECT_FAILS(snapshots.Restore("base"), kResourceExhausted, "MiB in /other");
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
  EXPECT_EQ(Must(shards_.directory.Names()), std::vector<std::string>{"base"});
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
      while (!shards.servers[0].checkpoints.saver.CheckIdle().ok())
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

// After the fault, either the restore rolls forward or another follows it.
TEST(Restore, ALiveOneThatIsCutShortUndoesNoWriteAndLeavesNoTrace) {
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
      {
        Shards live(files, 1, 4, {"/data"});
        Must(live.Restore("base"));
        if (!go_back) live.Write(WriteKind::kPush, {1000});
        Must(live.servers[0].durability->Persist({}));
        files.FailStep(failing, MemoryFileSystem::kForGood);
        const bool restored = live.Restore("next", true).ok();
        if (!files.Mend()) break;
        Catalog& catalog = live.servers[0].shard.catalog();
        const bool decided = Must(catalog.FindAvailable(live.id()))
                                 ->record.origin.checkpoint.name == "next";
        EXPECT_EQ(catalog.FindLoaded(live.id()).ok(), restored || !decided);
        if (go_back && live.Restore("base", true).ok()) {
          EXPECT_TRUE(live.Rows() == base);
        }
      }
      if (go_back) continue;
      Shards next(files, 1, 4, {"/data"});
      Must(next.AwaitLoad());
      EXPECT_TRUE(next.Rows().contains(1000));
    }
  }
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
