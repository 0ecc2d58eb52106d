#include <sys/resource.h>

#include <future>

#include "absl/cleanup/cleanup.h"
#include "tests/support/proxy.h"
#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

class KilledServers : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Durability, KilledServers,
                         testing::Values("log", "fsync"));

// The log is short, so kills also land in compactions. Set
// SHERWOOD_TEST_KILLS for a longer run.
TEST_P(KilledServers, EveryRowEqualsItsAcknowledgedPushes) {
  constexpr size_t kKeys = 3000;
  const char* wanted = std::getenv("SHERWOOD_TEST_KILLS");
  const int kills = wanted == nullptr ? 8 : std::stoi(wanted);
  const ScratchFiles files;
  TestCluster cluster(2,
                      {absl::StrCat("--durability=", GetParam()),
                       "--log-limit=128KiB", "--slots=16"},
                      files.folder());
  std::atomic<bool> stop = false;
  std::atomic<int> pushes = 0;
  const auto work = [&, client = cluster.Connect()](uint64_t seed) {
    const Table table = Must(client.CreateTable(Counter("t", 4)));
    std::mt19937_64 random(seed);
    std::vector<int> acknowledged(kKeys);
    for (Keys keys(300); !stop; ++pushes) {
      for (Key& key : keys) key = random() % kKeys;
      Must(AddOne(table, keys));
      for (const Key key : keys) ++acknowledged[key];
    }
    return acknowledged;
  };
  std::vector<std::future<std::vector<int>>> workers(3);
  for (size_t i = 0; i < workers.size(); ++i)
    workers[i] = std::async(std::launch::async, work, i);
  const absl::Cleanup stop_workers = [&] { stop = true; };
  std::mt19937_64 random(1);
  for (int kill = 0; kill < kills; ++kill) {
    const int moment = pushes + 10 + static_cast<int>(random() % 150);
    WaitUntil([&] { return pushes >= moment; });
    cluster.Restart(random() % 2);
  }
  stop = true;
  Floats expected(kKeys * 4);
  for (auto& worker : workers) {
    const std::vector<int> acknowledged = worker.get();
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] += static_cast<float>(acknowledged[i / 4]);
  }
  for (const uint32_t shard : {0, 1}) cluster.Restart(shard);
  EXPECT_TRUE(Rows(Must(cluster.Connect().OpenTable("t")), Range(kKeys)) ==
              expected);
  WaitUntil([&] {
    return !std::filesystem::exists(files.Path("shard-0/log-00000000"));
  });
}

TEST(Recovery, APushRetriedAcrossARestartAppliesOnce) {
  const ScratchFiles files;
  TestCluster cluster(1, {}, files.folder());
  Proxy proxy(cluster.addresses());
  const Table direct = Must(cluster.Connect().CreateTable(Counter("t")));
  const Client client = Must(Client::Connect(proxy.address()));
  const Table table = Must(client.OpenTable("t"));
  proxy.swallow_replies = true;
  const PendingPush push =
      client.PushAsync({{{table, Range(500), Floats(500, -1)}}});
  WaitUntil([&] { return Rows(direct, Range(500)) == Floats(500, 1); });
  Must(AddOne(direct, Range(500)));  // So the first is in the log too.
  cluster.Restart(0);
  proxy.swallow_replies = false;
  proxy.break_now = true;
  Must(push.Wait());
  EXPECT_EQ(Rows(table, Range(500)), Floats(500, 2));
}

TEST(Recovery, AWriteThatTheLogCannotTakeIsNotAcknowledged) {
  const ScratchFiles files;
  TestCluster cluster(1, {}, files.folder());
  const Table table =
      Must(cluster.Connect({.timeout = std::chrono::milliseconds(1500)})
               .CreateTable(Counter("t")));
  Must(AddOne(table, Range(1000)));
  rlimit limit = {
      std::filesystem::file_size(files.Path("shard-0/log-00000000")) + 100,
      RLIM_INFINITY};
  ASSERT_EQ(prlimit(cluster.server(0).pid(), RLIMIT_FSIZE, &limit, nullptr), 0);
  Receipt first, second;
  EXPECT_FAILS(AddOne(table, Range(1000), &first), kDeadlineExceeded,
               "the log is failing: cannot write " +
                   files.Path("shard-0/log-00000000:"));
  EXPECT_EQ(first.outcome(), Outcome::kUnknown);
  EXPECT_FAILS(AddOne(table, Range(1000), &second), kDeadlineExceeded,
               "was not applied");
  Rows(table, Range(1000));

  limit.rlim_cur = RLIM_INFINITY;
  ASSERT_EQ(prlimit(cluster.server(0).pid(), RLIMIT_FSIZE, &limit, nullptr), 0);
  Must(first.Resume());
  Must(second.Resume());
  cluster.Restart(0);
  EXPECT_EQ(Rows(table, Range(1000)), Floats(1000, 3));
}

TEST(Recovery, WithoutALogItKeepsSnapshotsAndSaysWhatItLost) {
  const ScratchFiles files;
  TestCluster cluster(1, {"--durability=checkpoint"}, files.folder());
  const Table table = Must(cluster.Connect().CreateTable(Counter("t")));
  Must(AddOne(table, {1}));
  EXPECT_EQ(cluster.server(0).Stop(SIGTERM), 0);
  cluster.Restart(0, {"--snapshot-seconds=1"});
  Must(AddOne(table, {1}));
  WaitUntil([&] {
    return std::filesystem::exists(files.Path("shard-0/snapshot-00000002"));
  });
  cluster.Restart(0);
  Must(AddOne(table, {1}));
  EXPECT_EQ(Rows(table, {1})[0], 3);
  cluster.Restart(0);
  EXPECT_FAILS(TryRows(table, {1}), kDataLoss, "lost writes");
  EXPECT_EQ(Rows(Must(cluster.Connect().OpenTable("t")), {1})[0], 2);
}

TEST(Recovery, ARestoreOutlastsACrashAndItsCheckpoint) {
  for (const std::string mode : {"checkpoint", "log"}) {
    const ScratchFiles files;
    TestCluster cluster(
        2, {"--durability=" + mode, "--checkpoint-dir=" + files.Path("saves")},
        files.folder());
    const Client client = cluster.Connect();
    const Table table = Must(client.CreateTable(Counter("t")));
    Must(AddOne(table, Range(100)));
    Must(client.Save("a"));
    Must(AddOne(table, Range(200)));
    Must(client.Restore("a"));
    Must(client.admin().DeleteCheckpoint("a"));
    for (const uint32_t shard : {0, 1}) cluster.Restart(shard);
    EXPECT_EQ(Must(table.Size()), 100);
    EXPECT_EQ(Rows(table, Range(100)), Floats(100, 1));
  }
}

TEST(Recovery, BadDirectoriesAndFlagsAreRefused) {
  const ScratchFiles files;
  const TestCluster cluster(1, {}, files.folder());
  const std::string server = "sherwood-server --listen 127.0.0.1:0 ";
  const std::string with_data = server + "--data-dir " + files.Path("shard-0");
  EXPECT_TRUE(Ends(Shell(with_data), 1, "in use by another server"));
  cluster.server(0).Stop(SIGTERM);
  EXPECT_TRUE(Ends(Shell(with_data + " --shard 1 --shards 2"), 1,
                   "belongs to --shard 0 --shards 1"));
  EXPECT_TRUE(Ends(Shell(with_data + "/catalog"), 1, "Not a directory"));
  EXPECT_TRUE(
      Ends(Shell(server + "--durability fsync"), 2, "needs --data-dir"));
  EXPECT_TRUE(Ends(Shell(with_data + " --snapshot-seconds 5"), 2,
                   "needs --durability checkpoint"));
  EXPECT_TRUE(
      Ends(Shell(with_data + " --durability checkpoint --log-limit 1GiB"), 2,
           "needs --durability log"));
}

}  // namespace
}  // namespace sherwood
