// Real followers of real training servers. After each fault a follower must
// come to equal its source.

#include "tests/support/elastic_cluster.h"
#include "tests/support/secure_cluster.h"
#include "tests/support/test_follower.h"

namespace sherwood {
namespace {

FollowerInfo StandingOf(const TestFollower& follower) {
  return Must(DescribeServers(follower.addresses()))[0].follower.value_or(
      FollowerInfo());
}

void AwaitTrouble(const TestFollower& follower, const std::string& text) {
  WaitUntil([&] {
    return StandingOf(follower).trouble.find(text) != std::string::npos;
  });
}

// A follower's lag is a promise: it has all that was acknowledged before.
void AwaitFresh(const TestFollower& follower,
                SteadyClock::time_point start = SteadyClock::now()) {
  WaitUntil([&] {
    const auto waited = SteadyClock::now() - start;
    return std::ranges::all_of(
        Must(DescribeServers(follower.addresses())), [&](const auto& server) {
          return server.follower && server.follower->ready &&
                 server.follower->lag < waited;
        });
  });
}

void ExpectToEqual(const TestFollower& follower, const Client& source) {
  AwaitFresh(follower);
  EXPECT_TRUE(TablesOf(follower.Connect()) == TablesOf(source));
}

// Pushes and erases random keys of a table for as long as it lives.
std::jthread Churn(const Table& table, Key keys = 3000) {
  return std::jthread([table, keys](const std::stop_token& stop) {
    std::mt19937_64 random(keys);
    Keys some(200);
    for (int i = 0; !stop.stop_requested(); ++i) {
      for (Key& key : some) key = random() % keys;
      const absl::Status status =
          i % 3 == 2 ? table.Erase(some) : AddOne(table, some);
      ASSERT_TRUE(status.ok()) << status;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  });
}

class FollowerOfCluster : public testing::Test {
 protected:
  const ScratchFiles files_;
  TestCluster cluster_{2,
                       {"--checkpoint-dir=" + files_.Path("saves"),
                        "--slots=16", "--request-memory=8MiB"},
                       files_.Path("data")};
  const std::string source_ = "--follow=" + cluster_.addresses();
  const Client trainer_ = cluster_.Connect();
  const Table table_ = Filled(trainer_, {"t", 8, Adam{}});
};

TEST_F(FollowerOfCluster, EachEqualsItsSourceWhateverItsShardsAndSlots) {
  Filled(trainer_, {.name = "half", .dim = 5, .dtype = Dtype::kBfloat16});
  Filled(trainer_, {"wide", 300, Adagrad{}}, 500);
  std::jthread churn = Churn(table_);
  const TestFollower more(source_, 3, {"--slots=64"});
  const TestFollower fewer(source_, 1, {"--slots=2"});
  AwaitFresh(more);
  churn = {};
  ExpectToEqual(more, trainer_);
  ExpectToEqual(fewer, trainer_);
}

TEST_F(FollowerOfCluster, ItKeepsTheNamedTablesInTheNamedType) {
  Filled(trainer_, Counter("other"));
  const TestFollower follower(source_, 1, {"--tables=t,late", "--dtype=int8"});
  AwaitTrouble(follower, "no table 'late'");
  EXPECT_FALSE(StandingOf(follower).ready);
  Must(trainer_.CreateTable(Counter("late")));
  AwaitFresh(follower);

  const auto tables = TablesOf(follower.Connect());
  ASSERT_THAT(tables,
              testing::ElementsAre(testing::Key("late"), testing::Key("t")));
  ASSERT_EQ(tables.at("t").size(), 5000);
  size_t rounded = 0;
  for (const auto& [key, row] : WeightsOf(table_)) {
    const auto [least, most] = std::ranges::minmax(row);
    const Floats& served = tables.at("t").at(key);
    ASSERT_THAT(served, testing::Pointwise(
                            testing::FloatNear((most - least) / 500), row));
    rounded += served != row;
  }
  EXPECT_GT(rounded, 4900);
}

TEST_F(FollowerOfCluster, RowsComeAndGoAsRetentionSays) {
  const auto with = [&](const std::string& name, const Retention& retention) {
    TableConfig config = Counter(name);
    config.retention = retention;
    return Must(trainer_.CreateTable(config));
  };
  const Table picky = with("picky", {.min_count = 2});
  const Table bounded = with("bounded", {.max_rows = 1000});
  const Table brief = with("brief", {});
  const TestFollower follower(source_);
  AwaitFresh(follower);
  for (const Table& table : {picky, bounded, brief}) {
    Must(AddOne(table, Range(900)));
    Must(AddOne(table, Range(100)));
  }
  Must(table_.Assign(Keys{1}, Floats(8, 3)));
  ExpectToEqual(follower, trainer_);
  EXPECT_EQ(Must(Must(follower.Connect().OpenTable("picky")).Size()), 100);

  Must(AddOne(bounded, Range(5000)));
  Must(trainer_.admin().ShrinkTable("picky", {.min_count = 3}));
  Must(trainer_.admin().AlterTable("brief", Retention{.ttl_seconds = 1}));
  WaitUntil([&] {
    Must(AddOne(brief,
                Range(20)));  // A table's clock runs only while it is trained.
    return Must(brief.Size()) == 20 && Must(bounded.Size()) <= 1000;
  });
  Must(trainer_.admin().AlterTable("brief", Retention{}));
  ExpectToEqual(follower, trainer_);
}

TEST_F(FollowerOfCluster, TablesAreMadeCopiedRenamedRestoredAndDropped) {
  const TestFollower follower(source_, 2);
  const Admin admin = trainer_.admin();
  const auto catch_up = [&] { ExpectToEqual(follower, trainer_); };
  catch_up();
  Must(trainer_.Save("before"));
  Filled(trainer_, Counter("new", 2));
  Must(admin.CopyTable("t", "copy"));
  Must(AddOne(table_, Range(6000)));
  catch_up();

  Must(admin.DropTable("new"));
  Filled(trainer_, Counter("new", 3), 10);
  Must(admin.RenameTable("copy", "renamed"));
  Must(trainer_.Restore("before", {.tables = {"t"}}));
  catch_up();

  Must(admin.RenameTable("new", "spare"));
  Must(admin.RenameTable("renamed", "new"));
  Must(admin.RenameTable("spare", "renamed"));
  Must(AddOne(table_, Range(7000)));
  catch_up();

  Must(admin.DropTable("renamed"));
  Must(trainer_.Restore("before", {.tables = {"t"}, .live = true}));
  catch_up();
}

TEST_F(FollowerOfCluster, NoPullFailsOrMixesRowsWhileATableIsRestored) {
  const Keys keys = Range(5000);  // A pull of them has three pieces.
  const Table trained = Must(trainer_.CreateTable(Counter("c", 512)));
  for (const char* name : {"1", "2"}) {
    Must(AddOne(trained, keys));
    Must(trainer_.Save(name, {.tables = {"c"}}));
  }
  const TestFollower follower(source_);
  const Table served = Must(follower.Connect().OpenTable("c"));
  for (const float weight : {1.F, 2.F, 1.F}) {
    const std::jthread restorer(
        [&] { Must(trainer_.Restore(absl::StrCat(weight))); });
    WaitUntil([&] {
      const Floats rows = Rows(served, keys);
      EXPECT_TRUE(rows == Floats(rows.size(), rows[0]) && rows[0] > 0);
      return rows[0] == weight;
    });
  }
}

TEST_F(FollowerOfCluster, ItsLagCountsFromBeforeARestoreThatItHearsOfLate) {
  Must(trainer_.Save("before"));
  const TestFollower follower(source_);
  const Table served = Must(follower.Connect().OpenTable("t"));
  kill(follower.server(0).pid(), SIGSTOP);
  Must(trainer_.Restore("before"));
  Must(table_.Assign(Keys{1}, Floats(8, 3)));
  const auto written = SteadyClock::now();
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  kill(follower.server(0).pid(), SIGCONT);
  AwaitFresh(follower, written);
  EXPECT_EQ(Rows(served, {1}), Floats(8, 3));
}

TEST_F(FollowerOfCluster, ItServesAndFollowsTheRestWhileAServerHangsOrIsDead) {
  const TestFollower follower(source_);
  const Table served = Must(follower.Connect().OpenTable("t"));
  const auto before = WeightsOf(table_);
  kill(cluster_.server(1).pid(), SIGSTOP);
  AwaitTrouble(follower, cluster_.server(1).address() + " does not answer");
  EXPECT_TRUE(WeightsOf(served) == before);
  Key on_first = 0;
  while (SlotOf(on_first, 16) != 0) ++on_first;
  Must(table_.Assign({&on_first, 1}, Floats(8, 3)));
  WaitUntil([&] { return Rows(served, {on_first}) == Floats(8, 3); });
  EXPECT_GT(StandingOf(follower).lag, std::chrono::seconds(1));

  std::jthread churn = Churn(table_);
  for (const uint32_t shard : {1, 0}) {
    cluster_.Restart(shard);
    Must(AddOne(table_, Range(100)));
  }
  churn = {};
  ExpectToEqual(follower, trainer_);
  WaitUntil([&] { return StandingOf(follower).trouble.empty(); });
}

TEST_F(FollowerOfCluster, OneThatHangsHoldsNothingUpAndThenCatchesUp) {
  TestFollower follower(source_);
  AwaitFresh(follower);
  const Table many = Must(trainer_.CreateTable(Counter("many")));
  AwaitFresh(follower);
  kill(follower.server(0).pid(), SIGSTOP);
  Must(table_.Erase(Range(1000)));
  // The two servers keep 524,288 notes, so those of the erasures go.
  for (int i = 0; i < 16; ++i) Must(AddOne(many, Range(40'000)));
  kill(follower.server(0).pid(), SIGCONT);
  ExpectToEqual(follower, trainer_);

  std::jthread churn = Churn(table_);
  follower.Restart(0);
  AwaitFresh(follower);
  churn = {};
  ExpectToEqual(follower, trainer_);
}

TEST(FollowerOfOneServer, LostRepliesLoseNoChange) {
  const TestCluster cluster(1);
  const Table table = Filled(cluster.Connect(), Counter("t", 4));
  Proxy proxy(cluster.addresses());
  const TestFollower follower("--follow=" + proxy.address());
  AwaitFresh(follower);
  {
    const std::jthread churn = Churn(table, 100'000);
    proxy.break_one_in = 3;
    WaitUntil([&] { return proxy.breaks >= 4; });
    proxy.break_one_in = 0;
  }
  ExpectToEqual(follower, cluster.Connect());
}

TEST(FollowerOfOneServer, ItKeepsItsRowsWhenItsSourceComesBackEmpty) {
  TestCluster cluster(1);
  const auto before = WeightsOf(Filled(cluster.Connect(), Counter("t")));
  const TestFollower follower("--follow=" + cluster.addresses());
  const Table served = Must(follower.Connect().OpenTable("t"));
  cluster.Restart(0, {"--slots=8"});
  AwaitTrouble(follower, "table 't'");
  EXPECT_TRUE(WeightsOf(served) == before);

  const auto after = WeightsOf(Filled(cluster.Connect(), Counter("t"), 70));
  WaitUntil([&] { return Must(served.Size()) == after.size(); });
  ExpectToEqual(follower, cluster.Connect());
}

TEST(FollowerOfOneServer, ItSaysWhenTheClusterHasGrownPastItsList) {
  TestCluster cluster(1);
  Filled(cluster.Connect(), Counter("t"));
  const TestFollower follower("--follow=" + cluster.addresses());
  AwaitFresh(follower);
  cluster.server(0).Stop(SIGKILL);
  const auto first_of_two = Must(ServerProcess::Start(
      {SiblingProgram("sherwood-server"), "--listen=" + cluster.addresses(),
       "--shards=2", "--in-memory", "--log-level=error"}));
  AwaitTrouble(follower, "shard 1 of 2");
}

TEST(FollowerOfOneServer, InFullMemoryItSaysSoAndLaterCatchesUp) {
  const TestCluster cluster(1, {"--slots=4"});
  const Client trainer = cluster.Connect();
  const Table small = Filled(trainer, Counter("small"));
  const TestFollower follower("--follow=" + cluster.addresses(), 1,
                              {"--memory-limit=128MiB", "--slots=4"});
  const Table served = Must(follower.Connect().OpenTable("small"));
  const Table large = Must(trainer.CreateTable(Counter("large", 4096)));
  Must(AddOne(large, Range(4500)));
  AwaitTrouble(follower, "raise --memory-limit");
  Must(small.Assign(Keys{1}, Floats{7}));
  WaitUntil([&] { return Rows(served, {1}) == Floats{7}; });

  Must(large.Erase(Range(4400)));
  ExpectToEqual(follower, trainer);
}

// Each slot takes many pages, and the rows that must go fill the memory.
TEST_F(FollowerOfCluster, ARestoreWithNoRoomForBothLoadsOverTheOldTable) {
  const Table large = Must(trainer_.CreateTable(Counter("large", 4096)));
  Must(AddOne(large, Range(2800)));
  Must(trainer_.Save("first", {.tables = {"large"}}));
  Must(large.Erase(Range(2800)));
  Must(AddOne(large, Range(2800, 10'000)));
  const TestFollower follower(source_, 1,
                              {"--memory-limit=128MiB", "--slots=4"});
  AwaitFresh(follower);
  Must(trainer_.Restore("first"));
  ExpectToEqual(follower, trainer_);
}

TEST(FollowerOfOneServer, AReadTokenIsEnoughAndCanBeChanged) {
  const TestCredentials keys;
  const TestCluster cluster(1, keys.ServerFlags(true, true));
  const Client trainer = cluster.Connect({.credentials = keys.Of("writer")});
  Filled(trainer, Counter("t"));
  const Credentials reader = keys.Of("reader");
  std::vector<std::string> flags = {"--follow-ca=" + reader.tls_ca,
                                    "--follow-cert=" + reader.client_cert,
                                    "--follow-key=" + reader.client_key};
  const ScratchFiles own;
  flags.push_back("--follow-token-file=" +
                  own.Write("token", std::string(64, '0')));
  const TestFollower follower("--follow=" + cluster.addresses(), 1, flags);
  AwaitTrouble(follower, "from --follow-token-file");
  EXPECT_FALSE(StandingOf(follower).ready);
  own.Write("token", keys.Token("reader"));
  ExpectToEqual(follower, trainer);
}

TEST_F(FollowerOfCluster, ASourceThatIsNotOneWholeClusterIsNamed) {
  const TestCluster other(1);
  const TestFollower part("--follow=" + cluster_.server(0).address());
  const TestFollower mixed(source_ + "," + other.addresses());
  const TestFollower chained("--follow=" + part.addresses());
  AwaitTrouble(part, "shard 1 of 2");
  AwaitTrouble(mixed, "not of one cluster");
  AwaitTrouble(chained, "it is a follower");
  EXPECT_FALSE(StandingOf(part).ready);
}

TEST(FollowerFlags, ThoseThatMakeNoSenseAreRefused) {
  for (const auto& [flags, cause] : std::map<std::string, std::string>{
           {"--follow=127.0.0.1:1 --data-dir=x",
            "--data-dir is for training servers"},
           {"--follow=127.0.0.1:1 --follow-checkpoints=x", "excludes"},
           {"--follow=127.0.0.1:1 --pin=x", "--follow-checkpoints"},
           {"--follow=127.0.0.1:1 --dtype=int4", "int8"},
           {"--follow=127.0.0.1:1 --tables=a/b", "--tables"},
           {"--follow=127.0.0.1:x", "--follow"},
           {"--follow ''", "--follow"},
           {"--dtype=int8", "--dtype needs --follow"}})
    EXPECT_TRUE(
        Ends(Shell("sherwood-server --listen=127.0.0.1:0 " + flags), 2, cause))
        << flags;
}

TEST(FollowerFlags, NoneTakesAVariableThatMeansSomethingElse) {
  const ScratchFiles files;
  const std::string variables =
      "SHERWOOD_DTYPE=float16 SHERWOOD_TABLES=a SHERWOOD_CHECKPOINT_DIR=" +
      files.Path("saves");
  const LoggedServer server({}, variables);
  const Client client = Must(Client::Connect(server.address()));
  Filled(client, Counter("t"), 10);
  Must(client.Save("first"));
  const std::string command =
      variables + "/not sherwood --servers " + server.address();
  EXPECT_TRUE(Ends(Shell(command + " checkpoints"), 0, "first"));
  EXPECT_TRUE(
      Ends(Shell(command + " export t " + files.Path("t.npy")), 0, "10"));
}

TEST(FollowerOfElastic, ItGoesOnThroughAFailoverAndMoves) {
  ElasticCluster cluster({.servers = 2});
  const Table table = Filled(cluster.Connect(), Counter("t", 4));
  // It learns of the others from the one that is to die.
  const TestFollower follower("--follow=" + cluster[0].address(), 2);
  AwaitFresh(follower);
  {
    const std::jthread churn = Churn(table);
    cluster.Add();
    cluster.AwaitSettled();
    cluster.Stop(0, SIGKILL);
    Must(AddOne(table, Range(100)));
    Filled(cluster.Connect(), Counter("later"));
  }
  ExpectToEqual(follower, cluster.Connect());
}

}  // namespace
}  // namespace sherwood
