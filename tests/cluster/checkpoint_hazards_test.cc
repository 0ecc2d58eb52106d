// Saves, restores and deletes that overlap, are cut short, or meet shards that
// disagree.

#include "client/cluster.h"
#include "client/transport/ask.h"
#include "proto/methods.h"
#include "sherwood/v1/checkpoints.pb.h"
#include "tests/support/scratch_files.h"
#include "tests/support/test_cluster.h"

namespace sherwood {
namespace {

class CheckpointHazards : public testing::Test {
 protected:
  // Of two shards, with 100 rows that hold 1 in checkpoint "a", and 2 now.
  void Start(bool durable = false) {
    cluster_ = std::make_unique<TestCluster>(
        2, std::vector{"--checkpoint-dir=" + files_.Path("saves")},
        durable ? files_.folder() : "");
    Must(AddOne(Must(client().CreateTable(Counter("t"))), Range(100)));
    Must(client().Save("a"));
    Must(AddOne(table(), Range(100)));
  }

  Client client() const { return cluster_->Connect(); }
  Table table() const { return Must(client().OpenTable("t")); }

  template <typename Reply>
  Reply AskShard0(const char* method,
                  const google::protobuf::Message& request) const {
    const auto cluster =
        Must(internal::Cluster::Connect(cluster_->addresses(), {}));
    return Must(
        internal::AskAll<Reply>(cluster->first().In(*cluster->router->routes()),
                                method, request, cluster->Deadline()))[0];
  }

  const ScratchFiles files_;
  std::unique_ptr<TestCluster> cluster_;
};

TEST_F(CheckpointHazards, ALiveRestoreRefillsAShardThatHasLostItsRows) {
  Start();
  Must(client().Restore("a"));
  Must(AddOne(table(), {0}));
  Must(client().Save("b", {.base = "a"}));
  const auto expected = Dump(table());
  for (const bool made_again : {false, true}) {
    for (const uint32_t shard : {0, 1}) {
      Must(client().Restore("a"));
      cluster_->Restart(shard);
      if (made_again)
        Must(cluster_->Connect({.accept_data_loss = true}).OpenTable("t"));
      Must(client().Restore("b", {.live = true}));
      EXPECT_TRUE(Dump(table()) == expected) << made_again << shard;
    }
  }
}

TEST_F(CheckpointHazards, ALiveRestoreChecksAllThatShard0WillReplace) {
  Start();
  Must(client().Save("b", {.base = "a"}));
  Must(client().Restore("a"));
  cluster_->Restart(0);
  for (const auto& file :
       std::filesystem::directory_iterator(files_.Path("saves/a"))) {
    if (file.path().string().ends_with("-1"))
      std::filesystem::resize_file(file, 100);
  }
  const uint64_t rows = Must(client().admin().ListTables())[0].rows;
  EXPECT_FAILS(client().Restore("b", {.live = true}), kDataLoss,
               "-1 is damaged");
  EXPECT_EQ(Must(client().admin().ListTables())[0].rows, rows);
}

TEST_F(CheckpointHazards, ARestoreThatWasCutShortKeepsItsCheckpoint) {
  Start(/*durable=*/true);
  for (const bool live : {true, false}) {
    v1::RestorePlan plan;
    plan.set_id(live ? 1 : 2);
    plan.set_checkpoint("a");
    plan.set_live(live);
    WaitUntil([&] {
      return AskShard0<v1::Progress>(method::kCheckRestore, plan).finished();
    });
    v1::CommitRestoreRequest commit;
    commit.set_id(plan.id());
    const auto decide = [&] {
      return AskShard0<v1::CommitRestoreReply>(method::kCommitRestore, commit)
          .records(0);
    };
    const v1::TableRecord record = decide();
    cluster_->Restart(0);
    EXPECT_EQ(decide().version(), record.version());
    v1::PollLoadRequest load;
    load.add_table_ids(record.id());
    WaitUntil([&] {
      return AskShard0<v1::Progress>(method::kPollLoad, load).finished();
    });
    EXPECT_FAILS(client().admin().DeleteCheckpoint("a"), kFailedPrecondition,
                 "opening the table finishes it");

    // A save finishes it first, and so holds no mixture.
    const std::string name = std::to_string(plan.id());
    Must(client().Save(name));
    Must(client().Restore(name));
    EXPECT_EQ(Rows(table(), Range(100)), Floats(100, 1));
    Must(AddOne(table(), Range(100)));
  }
  Must(client().admin().DeleteCheckpoint("a"));
}

TEST_F(CheckpointHazards, ASaveIsSafeWhileOnlyOneShardStillWrites) {
  Start();
  const Client other = client();
  Keys on_shard_1 = Range(4000);
  std::erase_if(on_shard_1, [](Key key) { return SlotOf(key, 2) == 0; });
  const Table wide = Must(other.CreateTable(Counter("wide", 4096)));
  Must(AddOne(wide, on_shard_1));
  const PendingSave save = Must(client().BeginSave("b"));
  absl::Status second;
  do {
    second = other.Save("b").status();
  } while (Fails(second, absl::StatusCode::kFailedPrecondition, "being saved"));
  EXPECT_FAILS(second, kAlreadyExists, "'b' exists");
  EXPECT_EQ(Must(save.Wait()).tables[1].rows, on_shard_1.size());
}

TEST_F(CheckpointHazards, ShardsWithUnlikeCopiesOfANameChangeNothing) {
  Start();
  std::filesystem::rename(files_.Path("saves"), files_.Path("stale"));
  std::filesystem::create_directory(files_.Path("saves"));
  Must(client().Save("a"));
  cluster_ = std::make_unique<TestCluster>(2);
  cluster_->Restart(0, {"--checkpoint-dir=" + files_.Path("saves")});
  cluster_->Restart(1, {"--checkpoint-dir=" + files_.Path("stale")});
  Must(AddOne(Must(client().CreateTable(Counter("t"))), Range(200)));
  EXPECT_FAILS(client().Restore("a"), kFailedPrecondition,
               "not the one that shard 0 has");
  EXPECT_EQ(Rows(table(), Range(200)), Floats(200, 1));
}

TEST_F(CheckpointHazards, ALinkStandsForItsCheckpoint) {
  Start();
  std::filesystem::create_directory_symlink("a", files_.Path("saves/latest"));
  EXPECT_EQ(Must(client().Restore("latest")).name, "a");
  EXPECT_EQ(Must(client().Save("b", {.incremental = true})).tables[0].base,
            "a");
  const Admin admin = client().admin();
  EXPECT_FAILS(admin.DeleteCheckpoint("a"), kFailedPrecondition,
               "'b' is an increment");
  EXPECT_FAILS(admin.DeleteCheckpoint("latest"), kFailedPrecondition,
               "is a link to checkpoint 'a'");

  std::filesystem::rename(files_.Path("saves/a"), files_.Path("saves/aside"));
  EXPECT_FAILS(Must(admin.ListCheckpoints())[1].status, kDataLoss,
               "'b' builds on 'a'");
}

}  // namespace
}  // namespace sherwood
