// What clients and commands make of followers.

#include <deque>

#include "tests/support/proxy.h"
#include "tests/support/raw_call.h"
#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"
#include "tests/support/test_follower.h"

namespace sherwood {
namespace {

// Table "t" has a 1 for each of its keys.
class FollowerClientTest : public testing::Test {
 protected:
  FollowerClientTest() { Must(AddOne(trained_, keys_)); }

  // Returns once they are ready.
  TestFollower& Follow(uint32_t shards = 1, std::vector<std::string> flags = {},
                       const std::string& source = "") {
    TestFollower& follower = followers_.emplace_back(
        source.empty() ? "--follow=" + source_.addresses() : source, shards,
        std::move(flags));
    Must(follower.Connect().admin().ListTables());
    return follower;
  }

  Client ConnectToAll(const ClientOptions& options = {}) const {
    std::string all;
    for (const TestFollower& each : followers_) all += each.addresses() + ",";
    return Must(Client::Connect(all, options));
  }

  static uint64_t KeysPulledFrom(const TestFollower& follower) {
    return Must(DescribeServers(follower.addresses()))[0].pulled_keys;
  }

  // Pulls until the follower has served one.
  void ExpectToReach(const Table& table, const TestFollower& follower) {
    const uint64_t before = KeysPulledFrom(follower);
    WaitUntil([&] {
      EXPECT_EQ(Rows(table, keys_), ones_);
      return KeysPulledFrom(follower) > before;
    });
  }

  void ExpectOnes(const Table& table, int pulls = 20) {
    for (int i = 0; i < pulls; ++i) ASSERT_EQ(Rows(table, keys_), ones_);
  }

  const Keys keys_ = Range(100);
  const Floats ones_ = Floats(100, 1);
  ScratchFiles saves_;
  TestCluster source_{1, {"--checkpoint-dir=" + saves_.folder()}};
  const Client trainer_ = source_.Connect();
  const Table trained_ =
      Must(trainer_.CreateTable({"t", 1, Sgd{1}, Constant{0}}));
  std::deque<TestFollower> followers_;
};

TEST_F(FollowerClientTest, ReadsWorkAndAllElseIsRefused) {
  Must(trainer_.CreateTable({"initial", 1, Sgd{1}, Constant{5}}));
  const TestFollower& follower = Follow(2);
  const Client client = follower.Connect({.pool_on_servers = true});
  const Table table = Must(client.OpenTable("t"));
  ExpectOnes(table);
  EXPECT_EQ(Rows(Must(client.OpenTable("initial")), {1}), Floats{0});
  EXPECT_EQ(WeightsOf(table), WeightsOf(trained_));
  EXPECT_EQ(Must(table.Size()), 100);
  EXPECT_TRUE(Must(client.admin().ListGroups()).empty());
  const std::vector<int64_t> offsets = {0, 30, 200};
  Floats sums(2);
  Must(table.Pull(Range(200), sums, PullMode::kTraining,
                  {{Pooling::kSum, offsets}}));
  EXPECT_EQ(sums, (Floats{30, 70}));

  Receipt receipt;
  const Admin admin = client.admin();
  for (const absl::Status& status :
       {AddOne(table, keys_, &receipt), table.Erase(keys_),
        admin.DropTable("t"), admin.AlterTable("t", Sgd{2}),
        admin.RenameTable("t", "u"), admin.CopyTable("t", "u"),
        admin.ShrinkTable("t", {.min_count = 5}).status(),
        admin.ListCheckpoints().status(), client.Save("s").status(),
        client.Restore("s").status(), client.JoinGroup({"g", 1, 0}).status(),
        client.CreateTable(Counter("t"), {.exist_ok = false}).status(),
        SendRaw(follower.server(0).address(), method::kPush,
                v1::WriteRequest())})
    EXPECT_FAILS(status, kFailedPrecondition, "read-only");
  EXPECT_EQ(receipt.outcome(), Outcome::kNotApplied);
  EXPECT_FAILS(table.Scan([](const ScanPage&) { return true; }, {.ages = true}),
               kFailedPrecondition, "only weights");
  EXPECT_FAILS(
      Client::Connect(follower.addresses() + "," + source_.addresses()),
      kInvalidArgument, "list only one kind");
  EXPECT_FAILS(Client::Connect(follower.server(0).address()), kInvalidArgument,
               "shard 1 is missing");
}

TEST_F(FollowerClientTest, CreatingATableOpensItOrWaitsForIt) {
  const TestFollower& follower = Follow(2);
  const Client client = follower.Connect();
  ExpectOnes(Must(client.CreateTable({"t", 1, Adam{}})), 1);
  EXPECT_FAILS(client.CreateTable({"t", 2}), kAlreadyExists, "has dim 1");
  EXPECT_FAILS(Follow(1, {"--tables=t"}).Connect().CreateTable({"other", 2}),
               kFailedPrecondition, "--tables");
  EXPECT_FAILS(client.OpenTable("late"), kNotFound, "no table 'late'");
  EXPECT_FAILS(follower.Connect({.timeout = std::chrono::milliseconds(500)})
                   .CreateTable({"late", 2}),
               kDeadlineExceeded, "has yet to come");
  const std::jthread creator([&] { Must(trainer_.CreateTable({"late", 2})); });
  EXPECT_EQ(Rows(Must(client.CreateTable({"late", 2})), keys_), Floats(200));
}

TEST_F(FollowerClientTest, AHandleOutlastsWhatReplacesItsTable) {
  const Table table = Must(Follow(2).Connect().OpenTable("t"));
  const auto await = [&](float weight) {
    WaitUntil([&] {
      return TryRows(table, keys_).value_or(Floats()) == Floats(100, weight);
    });
  };
  Must(trainer_.Save("s"));
  Must(trainer_.admin().DropTable("t"));
  WaitUntil([&] { return absl::IsNotFound(TryRows(table, keys_).status()); });
  Must(Must(trainer_.CreateTable(Counter("t"))).Assign(keys_, Floats(100, 7)));
  await(7);
  Must(trainer_.Restore("s"));
  await(1);
}

TEST_F(FollowerClientTest, CallsGoToWhicheverFollowerHasTheTable) {
  Must(trainer_.CreateTable(Counter("other")));
  const TestFollower& lacking = Follow(2, {"--tables=other"});
  const TestFollower& having = Follow(2);
  const Client client = ConnectToAll();
  for (int i = 0; i < 10; ++i) ExpectOnes(Must(client.OpenTable("t")), 2);
  const Client uneven = Must(Client::Connect(
      lacking.server(0).address() + "," + having.server(1).address(),
      {.timeout = std::chrono::milliseconds(500)}));
  EXPECT_FAILS(uneven.OpenTable("t"), kDeadlineExceeded, "timed out");
}

TEST_F(FollowerClientTest, CallsAreSpreadAndOutliveAllButOneFollower) {
  TestFollower &first = Follow(), &second = Follow(), &third = Follow();
  third.server(0).Stop(SIGKILL);
  const Table table = Must(ConnectToAll().OpenTable("t"));
  ExpectToReach(table, first);
  ExpectToReach(table, second);
  first.server(0).Stop(SIGKILL);
  ExpectOnes(table);
  third.Restart(0);
  ExpectToReach(table, third);
  second.server(0).Stop(SIGKILL);
  ExpectOnes(table);
  EXPECT_EQ(WeightsOf(table), WeightsOf(trained_));
}

// A call that waited for the frozen one would fail, since nothing thaws it.
TEST_F(FollowerClientTest, CallsLeaveAFrozenFollowerUntilItAnswersAgain) {
  const TestFollower& frozen = Follow(2);
  Follow(2);
  const Table by_lane = Must(ConnectToAll().OpenTable("t"));
  const Table by_grpc =
      Must(ConnectToAll({.transport = Transport::kGrpc}).OpenTable("t"));
  ExpectOnes(by_lane);
  kill(frozen.server(0).pid(), SIGSTOP);
  ExpectOnes(by_lane);
  ExpectOnes(by_grpc);
  ExpectOnes(Must(ConnectToAll().OpenTable("t")));
  kill(frozen.server(0).pid(), SIGCONT);
  ExpectToReach(by_lane, frozen);
}

TEST_F(FollowerClientTest, CallsLeaveAFollowerWhoseNetworkIsSilent) {
  Proxy proxy(Follow().addresses());
  const Client client =
      Must(Client::Connect(proxy.address() + "," + Follow().addresses()));
  const Table table = Must(client.OpenTable("t"));
  ExpectToReach(table, followers_[0]);
  proxy.cut = true;
  ExpectOnes(table);
}

TEST_F(FollowerClientTest, AFollowerThatIsNotReadySaysWhyAndIsAvoided) {
  const TestFollower& ready = Follow();
  TestCluster gone(1);
  gone.server(0).Stop(SIGKILL);
  const TestFollower& loading =
      followers_.emplace_back("--follow=" + gone.addresses());
  ExpectOnes(Must(ConnectToAll().OpenTable("t")));
  EXPECT_FAILS(loading.Connect({.timeout = std::chrono::milliseconds(500)})
                   .OpenTable("t"),
               kDeadlineExceeded, "has yet to load its tables");

  const std::string both =
      "sherwood --servers " + ready.addresses() + "," + loading.addresses();
  EXPECT_TRUE(Ends(Shell(both + " status"), 1, "not ready"));
  EXPECT_TRUE(Ends(Shell(both + " --timeout 0.5 ping"), 3, "yet to load"));
}

TEST_F(FollowerClientTest, CommandsShowAndReadFollowers) {
  Must(trainer_.Save("first"));
  const std::string servers =
      Follow(1, {"--dtype=int8"}).addresses() + "," +
      Follow(1, {"--pin=first"}, "--follow-checkpoints=" + saves_.folder())
          .addresses();
  const auto run = [&](const std::string& arguments) {
    return Shell("sherwood --servers " + servers + " " + arguments);
  };
  EXPECT_TRUE(Ends(run("status"), 0, "first (pinned)"));
  const auto json = nlohmann::json::parse(run("status --json").output);
  EXPECT_EQ(json[0]["state"], "following");
  EXPECT_EQ(json[0]["follower"]["source"], source_.addresses());
  EXPECT_EQ(json[0]["follower"]["dtype"], "int8");
  EXPECT_EQ(json[1]["follower"]["checkpoint"], "first");
  EXPECT_TRUE(Ends(run("tables"), 0, " 100 "));
  EXPECT_TRUE(Ends(run("get t 500"), 0, "absent"));
  const ScratchFiles folder;
  EXPECT_TRUE(Ends(run("export t " + folder.Path("t.csv")), 0, "100 rows"));
  EXPECT_TRUE(Ends(run("export t --with counts " + folder.Path("t.csv")), 1,
                   "keeps no counts"));

  source_.server(0).Stop(SIGKILL);
  WaitUntil([&] { return Ends(run("status"), 1, "cannot follow: "); });
}

TEST_F(FollowerClientTest, ALargePullOrAScanSeesOneCheckpoint) {
  const Table wide = Must(trainer_.CreateTable(Counter("wide", 1024)));
  const Keys keys = Range(3000);  // They take three pieces, or three pages.
  const auto save = [&](int weight) {
    Must(wide.Assign(keys,
                     Floats(keys.size() * 1024, static_cast<float>(weight))));
    Must(trainer_.Save(absl::StrCat("s", weight)));
  };
  save(1);
  const std::string folder = "--follow-checkpoints=" + saves_.folder();
  const TestFollower& newest = Follow(1, {}, folder);
  const Table table = Must(newest.Connect().OpenTable("wide"));
  const auto replace = [&, is_first = true](const ScanPage&) mutable {
    if (!std::exchange(is_first, false)) return true;
    save(2);
    WaitUntil([&] { return Rows(table, {0})[0] == 2; });
    return true;
  };
  EXPECT_FAILS(table.Scan(replace), kAborted, "loaded the table anew");

  // A call that loses its connection to one goes on with the other.
  Proxy proxy(Follow(1, {"--pin=s1"}, folder).addresses());
  const Client client =
      Must(Client::Connect(proxy.address() + "," + newest.addresses()));
  const Table either = Must(client.OpenTable("wide"));
  EXPECT_EQ(Dump(either).size(), keys.size());
  proxy.break_one_in = 150;
  while (proxy.breaks < 3) {
    const Floats rows = Rows(either, keys);
    for (size_t i = 0; i < rows.size(); i += 1024) ASSERT_EQ(rows[i], rows[0]);
  }
}

}  // namespace
}  // namespace sherwood
