// Jobs that share a cluster's checkpoints, scheduled saves, and `sherwood
// fold`.

#include "tests/support/elastic_cluster.h"
#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

class KeepingTest : public testing::Test {
 protected:
  std::vector<std::string> Flags(std::vector<std::string> more = {}) const {
    more.push_back("--checkpoint-dir=" + files_.Path("saves"));
    return more;
  }
  std::vector<std::string> Scheduled() const {
    return Flags({"--checkpoint-seconds=1", "--keep-checkpoints=2"});
  }

  // Waits for one that begins from now on.
  static std::string NextScheduled(const Client& client) {
    const auto now = std::chrono::system_clock::now();
    std::string name;
    WaitUntil([&] {
      for (const CheckpointInfo& info :
           Must(client.admin().ListCheckpoints())) {
        if (info.status.ok() && info.time > now) name = info.name;
      }
      return !name.empty();
    });
    return name;
  }

  static void ExpectScheduledToHold(const Client& client, const Table& table) {
    const auto expected = Dump(table);
    // An increment on it keeps it from being deleted.
    std::string name;
    WaitUntil([&] {
      name = NextScheduled(client);
      const auto pin = client.Save("pin", {.overwrite = true, .base = name});
      return pin.ok() && pin->tables[0].base == name;
    });
    Must(AddOne(table, Range(5)));
    Must(client.Restore(name));
    EXPECT_TRUE(Dump(table) == expected);
  }

  const ScratchFiles files_;
};

TEST_F(KeepingTest, EachJobBuildsOnItsOwnSavesAndAFoldEndsTheChain) {
  const TestCluster cluster(2, Flags());
  const auto run = [&](const std::string& arguments) {
    return Shell("sherwood --servers " + cluster.addresses() + " " + arguments);
  };
  const auto base_of = [](const Client& client, const std::string& name,
                          SaveOptions options = {}) {
    options.incremental = true;
    return Must(client.Save(name, options)).tables[0].base;
  };
  const Client job = cluster.Connect();
  const Table table = Must(job.CreateTable(Counter("t")));
  Must(AddOne(table, Range(1000)));
  EXPECT_EQ(base_of(job, "step-1"), "");
  EXPECT_TRUE(Ends(run("save backup-1"), 0, "Saved"));
  Must(table.Erase(Range(10)));
  EXPECT_EQ(base_of(job, "step-2"), "step-1");
  EXPECT_TRUE(Ends(run("save backup-2 --incremental"), 0, "backup-1"));
  EXPECT_TRUE(Ends(run("save side --base step-2 --job side"), 0, "step-2"));
  EXPECT_EQ(base_of(cluster.Connect(), "side-2", {.job = "side"}), "side");
  EXPECT_TRUE(Ends(run("save x --base step-9"), 4, "no checkpoint 'step-9'"));
  EXPECT_TRUE(Ends(run("save x --job 'a b'"), 2, "job name"));

  EXPECT_TRUE(Ends(run("delete-checkpoint step-1"), 1, "or fold it"));
  EXPECT_TRUE(Ends(run("fold " + files_.Path("saves/step-2")), 0, "Folded"));
  EXPECT_TRUE(Ends(run("fold " + files_.Path("saves/step-2")), 0, "Nothing"));
  EXPECT_TRUE(Ends(run("delete-checkpoint step-1"), 0, "Deleted"));
  Must(AddOne(table, Range(20)));
  EXPECT_EQ(base_of(job, "step-3"), "step-2");
  EXPECT_TRUE(
      Ends(run("verify " + files_.Path("saves/step-3")), 0, "Verified"));

  const TestCluster other(3, Flags());
  const Client resumed = other.Connect();
  Must(resumed.Restore("step-3"));
  EXPECT_TRUE(Dump(Must(resumed.OpenTable("t"))) == Dump(table));
  EXPECT_EQ(base_of(other.Connect(), "step-4"), "step-3");
}

TEST_F(KeepingTest, ServersSaveOnAScheduleThroughARestartAndKeepTheLast) {
  TestCluster cluster(3, Scheduled(), files_.Path("data"));
  const Client client = cluster.Connect();
  const Table table = Must(client.CreateTable(Counter("t")));
  Must(client.Save("by-hand"));
  Must(AddOne(table, Range(1000)));
  const std::string first = NextScheduled(client);
  for (const uint32_t shard : {1, 0}) {
    cluster.Restart(shard);
    Must(AddOne(table, Range(500)));
    NextScheduled(client);
  }
  WaitUntil(
      [&] { return !std::filesystem::exists(files_.Path("saves/" + first)); });
  EXPECT_TRUE(std::filesystem::exists(files_.Path("saves/by-hand")));

  ExpectScheduledToHold(client, table);
}

TEST_F(KeepingTest, AnElasticClustersScheduleOutlivesItsFirstServer) {
  ElasticCluster cluster({.flags = {"--checkpoint-seconds=1"}});
  const Client client = cluster.Connect();
  const Table table = Must(client.CreateTable(Counter("t")));
  Must(AddOne(table, Range(1000)));
  NextScheduled(client);
  cluster.Stop(0, SIGTERM);
  Must(AddOne(table, Range(500)));
  ExpectScheduledToHold(client, table);
}

TEST_F(KeepingTest, AShard0ThatHasLostATablePushesOutNoCheckpointOfIt) {
  TestCluster cluster(2, Scheduled());
  Must(AddOne(Must(cluster.Connect().CreateTable(Counter("t"))), Range(100)));
  NextScheduled(cluster.Connect());
  cluster.Restart(0);
  const Client client = cluster.Connect();
  Must(client.CreateTable(Counter("other")));
  std::this_thread::sleep_for(std::chrono::seconds(5));
  std::string last;
  for (const CheckpointInfo& info : Must(client.admin().ListCheckpoints())) {
    if (!info.status.ok()) continue;
    EXPECT_EQ(info.tables[0].config.name, "t") << info.name;
    last = info.name;
  }
  Must(client.Restore(last));
  EXPECT_EQ(Must(Must(client.OpenTable("t")).Size()), 100);
}

TEST_F(KeepingTest, AClusterThatBeginsAfreshKeepsItsLastGoodCheckpoint) {
  std::string good;
  for (const int rows : {100, 1}) {
    const TestCluster cluster(2, Scheduled());
    const Client client = cluster.Connect();
    const Table table = Must(client.CreateTable(Counter("t")));
    Must(AddOne(table, Range(rows)));
    for (int i = 0; i < (rows == 1 ? 4 : 1); ++i) NextScheduled(client);
    for (const CheckpointInfo& info : Must(client.admin().ListCheckpoints())) {
      if (rows == 1 && info.status.ok() && info.tables[0].rows == 100)
        good = info.name;
    }
  }
  EXPECT_TRUE(Ends(Shell("sherwood verify " + files_.Path("saves/" + good)), 0,
                   "Verified"));
}

TEST_F(KeepingTest, CtrlCCancelsASave) {
  const TestCluster cluster(2, Flags());
  const Client client = cluster.Connect();
  Must(AddOne(Must(client.CreateTable(Counter("t", 1000))), Range(20'000)));
  // It is signalled once shard 0 has begun. The save may yet win the race.
  const Ran ran = Shell(absl::StrCat(
      "python3 -c \"import os, subprocess, sys\nsave = "
      "subprocess.Popen(sys.argv[2:])\n"
      "while not os.path.exists(sys.argv[1]) and save.poll() is None: pass\n"
      "save.send_signal(2); sys.exit(save.wait())\" ",
      files_.Path("saves/a"), " sherwood save a --servers ",
      cluster.addresses()));
  EXPECT_TRUE(ran.exit_code == 0 || Ends(ran, 1, "interrupted")) << ran.output;
  for (const CheckpointInfo& info : Must(client.admin().ListCheckpoints()))
    EXPECT_TRUE(info.status.ok()) << info.status;
}

TEST_F(KeepingTest, AScheduleNeedsAFolder) {
  EXPECT_TRUE(Ends(Shell("sherwood-server --checkpoint-seconds 5"), 2,
                   "--checkpoint-dir"));
  EXPECT_TRUE(Ends(Shell("sherwood-server --keep-checkpoints 5"), 2,
                   "--checkpoint-seconds"));
}

}  // namespace
}  // namespace sherwood
