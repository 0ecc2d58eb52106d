#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cfloat>

#include "base/clock.h"
#include "tests/support/secure_cluster.h"

namespace sherwood {
namespace {

// Until this descriptor is closed, others wait to open the file.
int Lease(const std::string& path) {
  std::signal(SIGIO, SIG_IGN);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  return fcntl(file, F_SETLEASE, F_WRLCK) == 0 ? file : -1;
}

class MetricsTest : public testing::Test {
 protected:
  Scraped Now(uint32_t shard = 0) const {
    return Scrape(MetricsAddress(cluster_.server(shard)) + "/metrics");
  }
  // Over both servers.
  double Total(const std::string& sample) const {
    return Now(0)[sample] + Now(1)[sample];
  }

  const ScratchFiles files_;
  TestCluster cluster_{2,
                       {"--metrics-listen=127.0.0.1:0",
                        "--checkpoint-dir=" + files_.Path("saves")},
                       files_.folder()};
  const Client client_ = cluster_.Connect();
  const Table table_ = Must(client_.CreateTable(Counter("t", 4)));
};

TEST_F(MetricsTest, CountWhatWasDone) {
  const Table other = Must(client_.CreateTable(Counter("other")));
  Must(AddOne(table_, Range(300)));
  Must(table_.Erase(Range(20)));
  Must(other.Assign(Range(7), Floats(7)));
  const Keys keys = Range(1000);
  Floats rows(4000), other_rows(1000);
  Must(client_.Pull({{{table_, keys, rows}, {other, keys, other_rows}}}));
  Dump(table_);
  EXPECT_FALSE(client_.OpenTable("none").ok());

  const Scraped expected = {
      {R"(sherwood_rpc_keys_total{method="Push"})", 300},
      {R"(sherwood_rpc_keys_total{method="Erase"})", 20},
      {R"(sherwood_rpc_keys_total{method="Assign"})", 7},
      {R"(sherwood_rpc_keys_total{method="Pull"})", 2000},
      {R"(sherwood_rpc_keys_total{method="Scan"})", 280},
      {R"(sherwood_rpc_duration_seconds_count{method="Pull"})", 2},
      {R"(sherwood_rpc_duration_seconds_bucket{method="Pull",le="60"})", 2},
      {R"(sherwood_rpc_errors_total{code="NOT_FOUND",method="DescribeTable"})",
       6},
      {R"(sherwood_table_rows{table="t"})", 280},
      {R"(sherwood_table_bytes{table="t"})",
       Must(client_.admin().DescribeTable("t")).bytes},
      {R"(sherwood_table_pushed_keys_total{table="t"})", 300},
      {R"(sherwood_table_pulled_keys_total{table="t"})", 1000},
      {R"(sherwood_table_pull_hits_total{table="t"})", 280},
      {R"(sherwood_table_pull_hits_total{table="other"})", 7},
      {"sherwood_slots", 256}};
  for (const auto& [sample, value] : expected)
    EXPECT_EQ(Total(sample), value) << sample;
  // Keys, their tables and rows, and then the requests' heads.
  EXPECT_THAT(Total(R"(sherwood_rpc_received_bytes_total{method="Push"})") -
                  300 * (8 + 2 + 16),
              testing::AllOf(testing::Gt(0), testing::Lt(200)));
  EXPECT_THAT(
      Total(R"(sherwood_rpc_sent_bytes_total{method="Pull"})") - 5000 * 4,
      testing::AllOf(testing::Gt(0), testing::Lt(200)));

  Must(client_.admin().DropTable("other"));
  EXPECT_FALSE(Now().contains(R"(sherwood_table_rows{table="other"})"));
}

TEST_F(MetricsTest, AnOverflowCountsOnceAndNotAgainInAReplay) {
  const std::string refused =
      R"(sherwood_table_refused_updates_total{table="t",reason="overflow"})";
  const Keys key = {cluster_.KeyOn(0)};
  for (int i = 0; i < 3; ++i) Must(table_.Push(key, Floats(4, FLT_MAX)));
  EXPECT_EQ(Now().at(refused), 2);
  cluster_.Restart(0);
  EXPECT_EQ(Now().at(refused), 0);
  EXPECT_EQ(Now().at(R"(sherwood_table_rows{table="t"})"), 1);
}

TEST_F(MetricsTest, ALossInSomeSlotsIsAnError) {
  cluster_.Restart(0, {"--durability=checkpoint"});
  Must(AddOne(table_, Range(100)));
  cluster_.Restart(0);
  EXPECT_FAILS(TryRows(table_, Range(100)), kDataLoss, "lost");
  EXPECT_EQ(
      Now().at(R"(sherwood_rpc_errors_total{code="DATA_LOSS",method="Pull"})"),
      1);
}

TEST_F(MetricsTest, FollowTheLogAndTheCheckpoints) {
  Must(AddOne(table_, Range(1000)));
  const auto file_bytes =
      std::filesystem::file_size(files_.Path("shard-0/log-00000000"));
  EXPECT_NEAR(Now().at("sherwood_log_bytes"), file_bytes, 200);

  const std::string last = "sherwood_last_checkpoint_timestamp_seconds";
  WaitUntil([&] { return Now().contains(last); });
  EXPECT_EQ(Now().at(last), 0);
  const auto saved = Must(client_.Save("a")).time.time_since_epoch();
  WaitUntil([&] { return Now().at(last) > 0; });
  cluster_.Restart(0);
  WaitUntil([&] { return Now().contains(last); });
  EXPECT_NEAR(Now().at(last), std::chrono::duration<double>(saved).count(),
              0.001);

  rlimit limit = {1, RLIM_INFINITY};
  ASSERT_EQ(prlimit(cluster_.server(0).pid(), RLIMIT_FSIZE, &limit, nullptr),
            0);
  const PendingPush push =
      client_.PushAsync({{{table_, Range(100), Floats(400)}}});
  WaitUntil([&] { return Now().at("sherwood_log_failing") == 1; });
  limit.rlim_cur = RLIM_INFINITY;
  ASSERT_EQ(prlimit(cluster_.server(0).pid(), RLIMIT_FSIZE, &limit, nullptr),
            0);
  Must(push.Wait());
  EXPECT_EQ(Now().at("sherwood_log_failing"), 0);
}

TEST_F(MetricsTest, ReadinessIsFalseUntilRecoveryEnds) {
  Must(AddOne(table_, {cluster_.KeyOn(0)}));
  cluster_.server(0).Stop(SIGKILL);
  const int catalog = Lease(files_.Path("shard-0/catalog"));
  if (catalog < 0) GTEST_SKIP() << "this file system has no leases";

  const int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  sockaddr_un address = {.sun_family = AF_UNIX};
  files_.Path("notify").copy(address.sun_path, sizeof(address.sun_path) - 1);
  ASSERT_EQ(
      bind(manager, reinterpret_cast<sockaddr*>(&address), sizeof(address)), 0);
  const auto server = Must(ServerProcess::Start(
      {"env", "NOTIFY_SOCKET=" + files_.Path("notify"),
       SiblingProgram("sherwood-server"), "--shards=2", "--listen=127.0.0.1:0",
       "--metrics-listen=127.0.0.1:0", "--data-dir=" + files_.Path("shard-0")},
      "metrics on "));
  char told[16] = {};
  EXPECT_TRUE(Ends(Curl(server->address() + "/ready"), 0, "503"));
  EXPECT_TRUE(Ends(Curl(server->address() + "/live"), 0, "200"));
  EXPECT_EQ(Scrape(server->address() + "/metrics").at("sherwood_ready"), 0);
  EXPECT_LT(recv(manager, told, sizeof(told) - 1, MSG_DONTWAIT), 0);

  close(catalog);
  WaitUntil(
      [&] { return recv(manager, told, sizeof(told) - 1, MSG_DONTWAIT) > 0; });
  EXPECT_STREQ(told, "READY=1");
  EXPECT_TRUE(Ends(Curl(server->address() + "/ready"), 0, "200"));
  EXPECT_EQ(Scrape(server->address() + "/metrics")
                .at(R"(sherwood_table_rows{table="t"})"),
            1);
  EXPECT_EQ(server->Stop(SIGTERM), 0);
  close(manager);
}

TEST_F(MetricsTest, AHungCheckpointDirectoryStopsNoScrapeAndNoLastSnapshot) {
  Must(client_.Save("a"));
  cluster_.Restart(0, {"--durability=checkpoint"});
  const int manifest = Lease(files_.Path("saves/a/manifest"));
  if (manifest < 0) GTEST_SKIP() << "this file system has no leases";
  Must(AddOne(table_, {cluster_.KeyOn(0)}));
  EXPECT_FALSE(Now().contains("sherwood_last_checkpoint_timestamp_seconds"));
  EXPECT_EQ(Now().at("sherwood_ready"), 1);
  const Floats before = Rows(table_, {cluster_.KeyOn(0)});
  EXPECT_EQ(cluster_.server(0).Stop(SIGTERM), 0);
  close(manifest);
  cluster_.Restart(0);
  EXPECT_EQ(Rows(table_, {cluster_.KeyOn(0)}), before);
}

TEST_F(MetricsTest, APeerThatFloodsIsHungUpOn) {
  const std::string address = MetricsAddress(cluster_.server(0));
  const std::string script = files_.Write("flood", R"(
      trap '' PIPE
      exec 3<>"/dev/tcp/${1/://}"
      printf 'GET /live HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%0200000d' 0 >&3
      timeout 30 cat <&3
      [[ $? != 124 ]])");
  EXPECT_TRUE(Ends(Shell("bash " + script + " " + address), 0, ""));
  EXPECT_TRUE(Ends(Curl(address + "/live"), 0, "200"));
}

TEST_F(MetricsTest, OddRequestsAreRefusedAndManyAtOnceAreServed) {
  const std::string address = MetricsAddress(cluster_.server(0));
  EXPECT_TRUE(Ends(Curl(address + "/other"), 0, "/live\n404"));
  EXPECT_TRUE(Ends(Curl("-I " + address + "/metrics"), 0, "200 OK"));
  EXPECT_THAT(Curl("-d x " + address + "/metrics").output,
              testing::Not(testing::EndsWith("200")));
  EXPECT_THAT(
      Curl("-H 'X: " + std::string(20'000, 'x') + "' " + address + "/live")
          .output,
      testing::Not(testing::EndsWith("200")));
  // Callers that have hung up must not keep others from a place in line. The
  // server is paused, so that it finds them all at once.
  const std::string port = address.substr(address.rfind(':') + 1);
  const pid_t pid = cluster_.server(0).pid();
  kill(pid, SIGSTOP);
  EXPECT_TRUE(Ends(
      Shell(
          R"(bash -ec 'for i in {1..100}; do printf "GET /metrics HTTP/1.1\r\n\r\n" >/dev/tcp/127.0.0.1/)" +
          port + "; done'"),
      0, ""));
  EXPECT_EQ(Shell("curl -s --noproxy '*' -Z --parallel-immediate '" + address +
                  "/metrics?[1-20]' -o '" + files_.Path("m#1") +
                  "' 2>/dev/null & sleep 0.2; kill -CONT " +
                  std::to_string(pid) + "; wait; cat " + files_.Path("m*") +
                  " | grep -c '^sherwood_ready 1'")
                .output,
            "20\n");
  EXPECT_TRUE(Ends(
      Shell("sherwood-server --listen 127.0.0.1:0 --metrics-listen " + address),
      1, "already in use"));
}

TEST(SecureMetrics, TakeAPullsCredentialsWhileProbesTakeNone) {
  const TestCredentials ours, theirs;
  std::vector<std::string> flags = ours.ServerFlags(true, true);
  flags.emplace_back("--metrics-listen=127.0.0.1:0");
  const TestCluster cluster(1, flags);
  const std::string address = MetricsAddress(cluster.server(0));
  const std::string url =
      " --cacert " + ours.Of("reader").tls_ca + " https://" + address;
  const auto cert = [](const TestCredentials& of) {
    return " --cert " + of.Of("reader").client_cert + " --key " +
           of.Of("reader").client_key;
  };
  const auto token = [](const TestCredentials& of) {
    return " --oauth2-bearer " + of.Token("reader");
  };
  EXPECT_TRUE(Ends(Curl(url + "/ready"), 0, "ready\n200"));
  EXPECT_TRUE(
      Ends(Curl(token(ours) + url + "/metrics"), 0, "client certificate\n401"));
  EXPECT_TRUE(
      Ends(Curl(cert(ours) + url + "/metrics"), 0, "token that it knows\n401"));
  EXPECT_TRUE(
      Ends(Curl(cert(ours) + token(theirs) + url + "/metrics"), 0, "\n401"));
  EXPECT_NE(Curl(cert(theirs) + token(ours) + url + "/metrics").exit_code, 0);
  EXPECT_NE(Curl(token(ours) + " http://" + address + "/metrics").exit_code, 0);

  Credentials stranger = ours.Of("reader");
  stranger.token_file = "";
  EXPECT_FALSE(
      Client::Connect(cluster.addresses(), {.credentials = stranger}).ok());
  const Scraped samples = Scrape(cert(ours) + token(ours) + url + "/metrics");
  EXPECT_EQ(samples.at("sherwood_unauthenticated_calls_total"), 1);
  EXPECT_NEAR(samples.at("sherwood_certificate_expiry_timestamp_seconds"),
              static_cast<double>(SystemMicros()) / 1e6 + 3650 * 86400, 600);
}

}  // namespace
}  // namespace sherwood
