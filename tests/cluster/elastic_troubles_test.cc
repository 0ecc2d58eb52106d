// What is not a clean death, with real processes and a real etcd. The
// simulation has many more such faults, and none of gRPC or of signals.

#include "tests/support/elastic_cluster.h"
#include "tests/support/secure_cluster.h"

namespace sherwood {
namespace {

Ran Etcdctl(const ElasticCluster& cluster, const std::string& arguments) {
  return Shell("ETCDCTL_API=3 etcdctl --endpoints=" + cluster.etcd_address() +
               " " + arguments);
}

TEST(ElasticTroubles, ARollingRestartBySigtermLosesNothingInMemory) {
  ElasticCluster cluster({.replicas = 1,
                          .data_dirs = false,
                          .flags = {"--metrics-listen=127.0.0.1:0"}});
  CountingWorkers workers(cluster, "t", 2);
  for (size_t i = 0; i < cluster.size(); ++i) {
    workers.AwaitProgress();
    cluster.Stop(i, SIGTERM);
    cluster.Start(i);
    const std::string ready = MetricsAddress(*cluster[i].process) + "/ready";
    WaitUntil([&] { return Curl(ready).output == "ready\n200"; });
  }
  workers.StopAndCheck();
}

TEST(ElasticTroubles, ASigtermWaitsForASecondOneRatherThanLoseRows) {
  ElasticCluster cluster({.servers = 1, .replicas = 1, .data_dirs = false});
  const LoggedServer server({"--etcd=http://" + cluster.etcd_address(),
                             "--cluster=test", "--slots=16", "--replicas=1"});
  WaitUntil([&] { return cluster.Describe()[0].copies == 8; });
  const Table table = Filled(cluster.Connect(), Counter("t"));
  cluster.etcd->Stop(SIGKILL);
  kill(server.process().pid(), SIGTERM);
  server.AwaitLog("not stopping yet");
  EXPECT_EQ(Must(table.Size()), 5000);
  cluster.Stop(0, SIGKILL);  // It would wait too.
}

TEST(ElasticTroubles, ServersThatStopOneByOneLeaveTwoCopiesOnDisk) {
  ElasticCluster cluster({});
  const auto rows = Dump(Filled(cluster.Connect(), Counter("t")));
  // For a trainer that had called just now, the last would go on alone.
  std::this_thread::sleep_for(std::chrono::seconds(2));
  for (size_t i = 0; i < cluster.size(); ++i) cluster.Stop(i, SIGTERM);
  cluster.Start(1);  // The last to stop has lost its disk.
  WaitUntil([&] {
    return Command(cluster, "abandon " + cluster[2].address()).exit_code == 0;
  });
  EXPECT_TRUE(Dump(Must(cluster.Connect().OpenTable("t"))) == rows);
}

TEST(ElasticTroubles, AServerThatMadeAClusterOfItsOwnByMistakeIsNotReady) {
  ElasticCluster cluster({.servers = 1,
                          .data_dirs = false,
                          .flags = {"--metrics-listen=127.0.0.1:0"}});
  const std::string ready = MetricsAddress(*cluster[0].process) + "/ready";
  Filled(cluster.Connect(), Counter("t"));
  EXPECT_TRUE(Ends(Curl(ready), 0, "its copies\n503"));
  cluster.Add();
  WaitUntil([&] { return Curl(ready).output == "ready\n200"; });
}

TEST(ElasticTroubles, TheCopyWithTheMostWritesWinsThoughItStartsLast) {
  ElasticCluster cluster({.servers = 2});
  const Table table = Filled(cluster.Connect(), Counter("t"));
  const std::string log = cluster.data_dir(0) + "/log-00000000";
  const size_t synced = std::filesystem::file_size(log);
  Must(AddOne(table, Range(5000)));
  const auto rows = Dump(table);
  for (const size_t i : {0, 1}) cluster.Stop(i, SIGKILL);
  std::filesystem::resize_file(log, synced);
  cluster.Start(0);
  WaitUntil([&] { return cluster.Describe()[0].redundancy.lost == 16; });
  cluster.Start(1);
  EXPECT_TRUE(Dump(table) == rows);
  cluster.AwaitSettled();
  cluster.ExpectAlike();
}

TEST(ElasticTroubles, SlotsWaitForAServerUntilItIsAbandoned) {
  ElasticCluster cluster({.servers = 2});
  const auto rows = Dump(Filled(cluster.Connect(), Counter("t")));
  const std::string abandon = "abandon " + cluster[1].address();
  EXPECT_TRUE(Ends(Command(cluster, abandon), 1, "is up"));
  for (const size_t i : {0, 1}) cluster.Stop(i, SIGKILL);
  cluster.Start(0);
  WaitUntil([&] { return cluster.Describe()[0].redundancy.lost == 16; });
  WaitUntil([&] { return Ends(Command(cluster, "status"), 3, "has left"); });
  const Table table =
      Must(cluster.Connect(std::chrono::seconds(2)).OpenTable("t"));
  EXPECT_FAILS(TryRows(table, Range(99)), kDeadlineExceeded, abandon);
  EXPECT_TRUE(Ends(Command(cluster, abandon), 0, "no longer wait"));
  cluster.AwaitSettled();
  EXPECT_TRUE(Dump(table) == rows);
}

TEST(ElasticTroubles, LeasesLastThroughEtcdsProxy) {
  ElasticCluster cluster({.servers = 0});
  const std::string address = RandomLoopbackNetwork() + "1:2379";
  const auto proxy = Must(ServerProcess::Start(
      {"sh", "-c",
       absl::StrCat("echo proxy; exec etcd grpc-proxy start --endpoints=",
                    cluster.etcd_address(), " --listen-addr=", address,
                    " --data-dir=\"$0\" 2>/dev/null"),
       cluster.files.Path("proxy")},
      "proxy"));
  const LoggedServer server({"--etcd=http://" + address, "--cluster=c"});
  server.AwaitLog("has joined");
  const auto leases = [&] { return Etcdctl(cluster, "lease list").output; };
  const std::string first = leases();
  std::this_thread::sleep_for(std::chrono::seconds(4));  // Two leases' time.
  EXPECT_THAT(first, testing::HasSubstr("found 1 leases"));
  EXPECT_EQ(leases(), first);
}

TEST(ElasticTroubles, ALeaseThatEtcdRefusesShowsEverywhere) {
  ElasticCluster cluster(
      {.servers = 0, .etcd_flags = "--quota-backend-bytes=300000"});
  const LoggedServer server({"--etcd=http://" + cluster.etcd_address(),
                             "--cluster=c", "--replicas=1",
                             "--metrics-listen=127.0.0.1:0"});
  const std::string metrics = MetricsAddress(server.process());
  WaitUntil([&] { return Curl(metrics + "/ready").output == "ready\n200"; });
  const std::string large =
      cluster.files.Write("large", std::string(400'000, 'x'));
  EXPECT_TRUE(Ends(Etcdctl(cluster, "put k <" + large), 1, "space exceeded"));
  const std::vector<std::string> leases =
      absl::StrSplit(Etcdctl(cluster, "lease list").output, '\n');
  EXPECT_TRUE(Ends(Etcdctl(cluster, "lease revoke " + leases.at(1)), 0, ""));

  server.AwaitLog("holding no lease");
  EXPECT_EQ(Scrape(metrics + "/metrics").at("sherwood_etcd_lease_held"), 0);
  WaitUntil([&] {
    return Ends(Curl(metrics + "/ready"), 0, "database space exceeded");
  });
  EXPECT_TRUE(Ends(Shell("sherwood status --servers " + server.address()), 0,
                   "holds no lease: etcd at"));
  EXPECT_TRUE(Ends(Etcdctl(cluster, "alarm disarm"), 0, ""));
  server.AwaitLog("holding a lease in etcd again");
}

TEST(ElasticTroubles, RunningServersPutBackWhatEtcdHasLost) {
  ElasticCluster cluster({});
  const Table table = Filled(cluster.Connect(), Counter("t"));
  const auto rows = Dump(table);
  cluster.etcd->Stop(SIGKILL);
  std::filesystem::remove_all(cluster.files.Path("etcd"));
  cluster.StartEtcd();
  Must(cluster.Connect().CreateTable(Counter("u")));

  // With a server that cannot say whether it knew more.
  cluster.etcd->Stop(SIGKILL);
  cluster.Stop(0, SIGKILL);
  std::filesystem::remove_all(cluster.files.Path("etcd"));
  cluster.StartEtcd();
  const std::string abandon = "abandon " + cluster[0].address();
  WaitUntil([&] {
    return std::ranges::any_of(cluster.Describe(), [&](const ServerInfo& info) {
      return info.etcd_trouble.find(abandon) != std::string::npos;
    });
  });
  EXPECT_TRUE(Ends(Command(cluster, abandon), 0, "no longer wait"));
  cluster.Start(0);
  cluster.AwaitSettled();
  EXPECT_TRUE(Dump(table) == rows);
}

TEST(ElasticTroubles, TheLargestWriteIsCopiedThoughItsBatchIsOverAMessage) {
  ElasticCluster cluster({.servers = 2, .data_dirs = false, .slots = 1});
  const Client client = cluster.Connect();
  constexpr uint32_t kTables = 1023, kDim = 4096;  // A group sends them whole.
  const Keys key = {1};
  const Floats ones(kDim, -1);
  std::vector<PushBatch> batches;
  batches.reserve(kTables);
  for (uint32_t i = 0; i < kTables; ++i)
    batches.push_back(
        {Must(client.CreateTable(Counter(absl::StrCat("t", i), kDim))), key,
         ones});
  Must(Must(client.JoinGroup({"g", 1, 0})).Push(batches));
  const auto compared = Must(internal::CompareCopies(client));
  EXPECT_EQ(compared.compared, 1);
  EXPECT_TRUE(compared.differences.empty());
  EXPECT_EQ(Rows(batches.back().table, key), Floats(kDim, 1));
}

TEST(ElasticTroubles, ZonesKeepCopiesApart) {
  ElasticCluster cluster(
      {.servers = 2, .data_dirs = false, .flags = {"--zone=a"}});
  const auto rows = Dump(Filled(cluster.Connect(), Counter("t")));
  const LoggedServer apart({"--etcd=http://" + cluster.etcd_address(),
                            "--cluster=test", "--slots=16", "--zone=b"});
  WaitUntil([&] {
    const ServerInfo last = cluster.Describe().back();
    return last.zone == "b" && last.copies == 16 && last.redundancy.moving == 0;
  });
  for (const size_t i : {0, 1}) cluster.Stop(i, SIGKILL);
  const Client client = Must(Client::Connect(apart.address()));
  EXPECT_TRUE(Dump(Must(client.OpenTable("t"))) == rows);
}

}  // namespace
}  // namespace sherwood
