#include <cstdio>
#include <fstream>
#include <sstream>

#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

TEST_F(CommandTest, ATablesLife) {
  EXPECT_TRUE(Ends(Run("tables"), 0, "no tables"));
  EXPECT_TRUE(
      Ends(Run("create t --dim 2 --optimizer adam --weight-decay 0.1 "
               "--initializer constant --value -3 --seed 7 --layout packed"),
           0, "constant(value=-3)"));
  EXPECT_TRUE(Ends(Run("alter t --lr 0.5"), 0, "lr=0.5"));
  const Table table = Must(cluster_.Connect().OpenTable("t"));
  EXPECT_TRUE(table.config() ==
              (TableConfig{"t", 2, Adam{.lr = 0.5F, .weight_decay = 0.1F},
                           Constant{-3}, 7, Layout::kPacked}));

  Must(table.Assign(Keys{UINT64_MAX, KeyOf("12")}, Floats{0.1F, 2, 3, 4}));
  EXPECT_TRUE(Ends(Run("get t -1 0x10"), 0,
                   "-1    stored   0.1 2\n0x10  initial  -3 -3\n"));
  EXPECT_EQ(Json("get t 12 --strings")[0]["weights"], (nlohmann::json{3, 4}));
  EXPECT_EQ(Json("tables")[0]["rows"], 2);
  EXPECT_EQ(Json("tables t")["optimizer"]["weight_decay"], 0.1);
  EXPECT_EQ(Json("status")[1]["slots"], 128);
  EXPECT_TRUE(Ends(Run("drop t"), 0, "Dropped"));
  EXPECT_TRUE(Ends(Run("get t 1"), 4, "there is no table 't'"));
}

TEST_F(CommandTest, FailuresHaveTheirExitCodes) {
  EXPECT_TRUE(Ends(Run(""), 2, "Exit codes"));
  EXPECT_TRUE(Ends(Run("create --help"), 0, "--initial-accumulator"));
  EXPECT_TRUE(Ends(Shell("sherwood help create"), 0, "--initial-accumulator"));
  EXPECT_TRUE(Ends(Shell("sherwood help"), 0, "unix:PATH"));
  EXPECT_TRUE(Ends(Shell("sherwood help craete"), 2, "not expected: craete"));
  EXPECT_TRUE(Ends(Shell("sherwood help --json drop t"), 0, "Usage:"));
  EXPECT_TRUE(Ends(Run("verify monday"), 4, "CHECKPOINT_DIR/NAME"));
  EXPECT_TRUE(Ends(Run("create t"), 2, "--dim"));
  EXPECT_TRUE(Ends(Run("create t --dim 1 --beta1 0.5"), 2,
                   "--beta1 does not apply to sgd"));
  EXPECT_TRUE(Ends(Run("create t --dim 1"), 0, "sgd"));
  EXPECT_TRUE(Ends(Run("create t --dim 2"), 1, "dim is 1, not 2"));
  EXPECT_TRUE(Ends(Run("alter t"), 2, "name a setting"));
  EXPECT_TRUE(Ends(Run("get t apple"), 2, "--strings"));
  EXPECT_TRUE(Ends(Run("status --servers " + cluster_.server(0).address()), 2,
                   "shard 1 is missing"));
  cluster_.server(1).Stop(SIGKILL);
  EXPECT_TRUE(Ends(Run("status --timeout 1"), 3, "0 of 2"));
}

TEST_F(CommandTest, WholeNumbersAreDecimalAndNeverWrap) {
  EXPECT_EQ(Json("create t --dim 010 --seed 18446744073709551615")["dim"], 10);
  EXPECT_EQ(Json("tables t")["seed"], "18446744073709551615");
  for (const std::string seed : {"18446744073709551616", "-1", "0x10", "1.5"})
    EXPECT_TRUE(Ends(Run("create u --dim 1 --seed=" + seed), 2, "--seed"));
  EXPECT_TRUE(Ends(Run("create u --dim 4294967297"), 2, "--dim"));
}

TEST_F(CommandTest, StatusWarnsOfALostTable) {
  Must(cluster_.Connect().CreateTable(Counter("t")));
  EXPECT_EQ(Json("status")[1]["state"], "up");
  cluster_.Restart(1);
  EXPECT_TRUE(Ends(Run("status"), 0, "lack tables"));
}

TEST_F(CommandTest, PingTakesPartOfACluster) {
  cluster_.server(1).Stop(SIGKILL);
  EXPECT_TRUE(
      Ends(Run("ping --servers " + cluster_.server(0).address()), 0, "Ready"));
  EXPECT_TRUE(Ends(Run("ping --timeout 0.5"), 3, cluster_.server(1).address()));
}

TEST_F(CommandTest, WatchShowsTrafficAndOutlivesAServer) {
  const ScratchFiles files;
  const auto watch = Must(ServerProcess::Start(
      {"sh", "-c", R"(echo started; exec "$@" >"$0")", files.Path("frames"),
       SiblingProgram("sherwood"), "status", "--watch", "--json",
       "--interval=0.1", "--timeout=1", "--servers=" + cluster_.addresses()},
      "started"));
  const auto last_frame = [&] {
    std::istringstream frames(files.Read("frames"));
    nlohmann::json last = {nlohmann::json::object(), nlohmann::json::object()};
    for (std::string line; std::getline(frames, line) && !frames.eof();)
      last = nlohmann::json::parse(line);
    return last;
  };
  const Table table = Must(cluster_.Connect().CreateTable(Counter("t")));
  WaitUntil([&] {
    Must(AddOne(table, {cluster_.KeyOn(1)}));
    return last_frame()[1]["written_keys_per_s"] > 0 &&
           last_frame()[1]["load"] == 2;
  });
  cluster_.server(0).Stop(SIGKILL);
  WaitUntil([&] {
    return last_frame()[0]["up"] == false && last_frame()[1]["rows"] == 1;
  });
  EXPECT_EQ(watch->Stop(SIGINT), 0);
  EXPECT_TRUE(Ends(Run("status --interval 1"), 2, "--watch"));
}

TEST(Up, KeepsTheOtherServersWhenOneDies) {
  const auto up = Must(ServerProcess::Start(
      {SiblingProgram("sherwood"), "up", "--shards=2", "--port=0"},
      "SHERWOOD_SERVERS="));
  pid_t first = 0, second = 0;
  std::ifstream(
      absl::StrCat("/proc/", up->pid(), "/task/", up->pid(), "/children")) >>
      first >> second;
  if (second == 0)
    GTEST_SKIP() << "this kernel does not list a process's children";
  kill(first, SIGKILL);
  WaitUntil([&] { return kill(first, 0) != 0; });
  const auto servers = Must(
      DescribeServers(up->address(), {.timeout = std::chrono::seconds(2)}));
  EXPECT_NE(servers[0].status.ok(), servers[1].status.ok());
  kill(second, SIGKILL);
  WaitUntil([&] { return !up->Running(); });
  EXPECT_EQ(up->Stop(SIGTERM), 1);
}

TEST(Up, RunsAClusterAndLeavesNothingBehind) {
  for (const int signal : {SIGINT, SIGKILL}) {
    const auto up =
        Must(ServerProcess::Start({SiblingProgram("sherwood"), "up",
                                   "--shards=2", "--port=0", "--slots=8"},
                                  "SHERWOOD_SERVERS="));
    const auto servers = [&] {
      return Must(
          DescribeServers(up->address(), {.timeout = std::chrono::seconds(1)}));
    };
    EXPECT_EQ(servers()[1].slots, 4);
    EXPECT_EQ(up->Stop(signal), signal == SIGINT ? 0 : 128 + SIGKILL);
    WaitUntil([&] {
      return std::ranges::none_of(servers(), [](const ServerInfo& server) {
        return server.status.ok();
      });
    });
  }
}

TEST(ServerFlags, BadOnesAreNamed) {
  const TestCluster cluster(1);
  EXPECT_TRUE(
      Ends(Shell("sherwood-server --in-memory --listen " + cluster.addresses()),
           1, "Address already in use"));
  EXPECT_TRUE(
      Ends(Shell("sherwood-server --listen 0.0.0.0:0"), 2, "--insecure"));
  EXPECT_TRUE(Ends(Shell("sherwood-server --listen [::]:0"), 2, "--insecure"));
  EXPECT_TRUE(Ends(Shell("sherwood-server --listen 7440"), 2, "HOST:PORT"));
  EXPECT_TRUE(
      Ends(Shell("sherwood-server --request-memory=-1"), 2, "whole number"));
  EXPECT_TRUE(Ends(Shell("sherwood-server --slots 0100"), 2, "power of two"));
  EXPECT_TRUE(Ends(Shell("sherwood-server --slots 100"), 2, "power of two"));
  EXPECT_TRUE(Ends(Shell("sherwood-server --shard 2 --shards 2"), 2,
                   "less than --shards"));
  EXPECT_TRUE(
      Ends(Shell("sherwood-server --request-memory 1MiB"), 2, "at least 8MiB"));
  EXPECT_TRUE(
      Ends(Shell("SHERWOOD_THREADS=many sherwood-server"), 2, "--threads"));
  EXPECT_TRUE(Ends(Shell("SHERWOOD_CONFIG=/no/such/file sherwood-server"), 2,
                   "/no/such/file"));
}

TEST(ServerFlags, ComeFromAFileAndFromVariables) {
  const std::string path =
      testing::TempDir() + absl::StrCat("sherwood-", getpid(), ".toml");
  std::ofstream(path)
      << "listen = \"127.0.0.1:0\"\nslots = 32\nlog-level = \"error\"\n";
  const auto server = Must(ServerProcess::Start(
      {"env", "SHERWOOD_SHARDS=2", "SHERWOOD_CONFIG=" + path,
       SiblingProgram("sherwood-server")}));
  EXPECT_EQ(Must(DescribeServers(server->address()))[0].slots, 16);
  EXPECT_EQ(server->Stop(SIGTERM), 0);
  std::ofstream(path) << "slot = 32\n";
  EXPECT_TRUE(Ends(Shell("sherwood-server --config " + path), 2, "slot"));
  std::remove(path.c_str());
}

}  // namespace
}  // namespace sherwood
