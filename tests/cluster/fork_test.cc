// Copying and renaming tables, and restoring them under other names.

#include "proto/table_codec.h"
#include "sherwood/v1/checkpoints.pb.h"
#include "tests/support/elastic_cluster.h"
#include "tests/support/raw_call.h"

namespace sherwood {
namespace {

// Each key's optimizer state.
std::map<Key, Floats> StatesIn(const Table& table) {
  std::map<Key, Floats> all;
  const auto add = [&](const ScanPage& page) {
    const size_t words = page.states.size() / page.keys.size();
    for (size_t i = 0; i < page.keys.size(); ++i)
      std::ranges::copy(page.states.subspan(i * words, words),
                        std::back_inserter(all[page.keys[i]]));
    return true;
  };
  Must(table.Scan(add, {.states = true}));
  return all;
}

std::vector<std::string> TableNamesOn(const Client& client) {
  std::vector<std::string> names;
  for (const TableInfo& table : Must(client.admin().ListTables()))
    names.push_back(table.config.name + std::string(table.missing_shards, '?'));
  return names;
}

// Progress that does something once, when the work has begun.
OnProgress OnceUnderWay(std::function<void()> body) {
  return [body = std::move(body), flag = std::make_shared<std::once_flag>()](
             uint64_t, uint64_t) { std::call_once(*flag, body); };
}

// Two durable shards, with 2,000 trained rows in table "a".
class ForkTest : public testing::Test {
 protected:
  Table Open(const std::string& name) const {
    return Must(client_.OpenTable(name));
  }
  Ran Run(const std::string& arguments) const {
    return Shell("sherwood --servers " + cluster_.addresses() + " " +
                 arguments);
  }
  uint64_t IdOf(const std::string& name) const {
    return TableIdOn(*Must(internal::OpenChannels(Address(0), {}))[0], name);
  }
  std::string Address(uint32_t shard) const {
    return cluster_.server(shard).address();
  }
  uint64_t RowMemoryOn(uint32_t shard) const {
    return Must(DescribeServers(Address(shard)))[0].row_memory_bytes;
  }

  // As a client that dies once shard 0 has decided.
  void HalfRename(const std::string& name, const std::string& new_name) const {
    v1::AlterTableRequest request;
    request.set_id(IdOf(name));
    request.set_name(new_name);
    Must(SendRaw(Address(0), method::kAlterTable, request));
  }

  const ScratchFiles files_;
  TestCluster cluster_{
      2,
      {"--slots=8", "--checkpoint-dir=" + files_.Path("saves")},
      files_.folder()};
  const Client client_ = cluster_.Connect();
  const Admin admin_ = client_.admin();
  const TableConfig config_ = {"a", 4, Adagrad{.lr = 0.5F}};
  const Table a_ = Filled(client_, config_, 2000);
  const std::map<Key, std::vector<uint32_t>> rows_ = Dump(a_);
  const Keys unknown_ = Range(5, 1'000'000);
};

TEST_F(ForkTest, ACopyTrainsOnAsItsOriginalDoesAndOutlivesACrash) {
  Must(admin_.CopyTable("a", "b"));
  for (const uint32_t shard : {0, 1}) cluster_.Restart(shard);
  // A job need not know that the seed came from another name.
  TableConfig config = config_;
  config.name = "b";
  const Table b = Must(client_.CreateTable(config));
  EXPECT_TRUE(Dump(b) == rows_);
  EXPECT_EQ(Rows(b, unknown_), Rows(a_, unknown_));
  Must(AddOne(b, Range(3000)));
  EXPECT_TRUE(Dump(a_) == rows_);
  Must(AddOne(a_, Range(3000)));
  EXPECT_TRUE(Dump(a_) == Dump(b));

  config.seed = 7;
  EXPECT_FAILS(client_.CreateTable(config), kAlreadyExists, "seed");
  EXPECT_FAILS(admin_.CopyTable("a", "b"), kAlreadyExists, "'b' exists");
  EXPECT_FAILS(admin_.CopyTable("x", "y"), kNotFound, "no table 'x'");
  EXPECT_FAILS(admin_.CopyTable("a", "/"), kInvalidArgument, "table name");
}

TEST_F(ForkTest, AnotherWidthKeepsColumnsAndTheirStateAndAnotherKindDoesNot) {
  const Table source = Filled(client_, {"adam", 4, Adam()}, 100);
  Must(admin_.CopyTable("adam", {"cut", 2, Adam()}));
  Must(admin_.CopyTable("adam", {"grown", 5, Adam()}));
  Must(admin_.CopyTable("adam", {"ftrl", 4, Ftrl()}));
  const Floats w = Rows(source, {7}), s = StatesIn(source)[7];
  EXPECT_EQ(Rows(Open("cut"), {7}), Floats({w[0], w[1]}));
  EXPECT_EQ(StatesIn(Open("cut"))[7], Floats({s[0], s[1], s[4], s[5], s[8]}));
  EXPECT_EQ(StatesIn(Open("grown"))[7], Floats(11));
  EXPECT_TRUE(Dump(Open("ftrl")) == Dump(source));
  EXPECT_EQ(StatesIn(Open("ftrl"))[7], Floats(8));

  EXPECT_TRUE(Ends(Run("copy a wide --dim 6 --initial-accumulator 3"), 0,
                   "adagrad(lr=0.5, eps=1e-10, initial_accumulator=3)"));
  const Table empty = Must(
      client_.CreateTable({.name = "empty", .dim = 6, .seed = KeyOf("a")}));
  Floats weights = Rows(empty, {7}), state = StatesIn(a_)[7];
  std::ranges::copy(Rows(a_, {7}), weights.begin());
  state.resize(6, 3);
  EXPECT_EQ(Rows(Open("wide"), {7}), weights);
  EXPECT_EQ(StatesIn(Open("wide"))[7], state);

  EXPECT_TRUE(Ends(Run("copy a few --max-rows 500"), 0, "max_rows=500"));
  WaitUntil([&] { return Must(Open("few").Size()) <= 500; });
  EXPECT_TRUE(Dump(a_) == rows_);
}

TEST_F(ForkTest, AWeightThatDoesNotFitFloat16LeavesNoCopy) {
  Must(a_.Assign(Keys{5}, Floats{1, 70'000, 3, 4}));
  EXPECT_TRUE(Ends(Run("copy a b --dtype float16"), 2,
                   "key 5: column 1 is 70000, too large for float16"));
  EXPECT_THAT(TableNamesOn(client_), testing::ElementsAre("a"));
  EXPECT_TRUE(Ends(Run("copy a b --dtype bfloat16"), 0, "bfloat16"));
  EXPECT_EQ(Rows(Open("b"), {5}), Floats({1, 70'144, 3, 4}));
  EXPECT_TRUE(StatesIn(Open("b")) == StatesIn(a_));
}

TEST_F(ForkTest, NobodySeesACopyThatIsUnderWayAndStoppingItLeavesNone) {
  const uint64_t bytes = RowMemoryOn(1);
  const std::stop_source stop;
  const auto look = OnceUnderWay([&] {
    const Client other = cluster_.Connect();
    EXPECT_THAT(TableNamesOn(other), testing::ElementsAre("a"));
    EXPECT_FAILS(other.OpenTable("b"), kNotFound, "under way");
    EXPECT_FAILS(other.CreateTable({"b", 1}), kAlreadyExists, "under way");
    EXPECT_FAILS(other.admin().RenameTable("a", "b"), kAlreadyExists,
                 "under way");
    EXPECT_EQ(Must(other.Save("all")).tables.size(), 1);
    std::stop_source(stop).request_stop();
  });
  EXPECT_FAILS(admin_.CopyTable("a", "b", look, stop.get_token()), kCancelled,
               "'b' was not made");
  WaitUntil([&] { return RowMemoryOn(1) == bytes; });

  const auto drop = OnceUnderWay([&] { Must(admin_.DropTable("b")); });
  EXPECT_FALSE(admin_.CopyTable("a", "b", drop).ok());
  Must(client_.CreateTable({"b", 1}, {.exist_ok = false}));
}

TEST_F(ForkTest, AServerThatStaysDeadLeavesNoCopy) {
  for (const uint32_t shard : {0, 1}) {
    const Admin hasty =
        cluster_.Connect({.timeout = std::chrono::seconds(2)}).admin();
    const auto kill =
        OnceUnderWay([&] { cluster_.server(shard).Stop(SIGKILL); });
    EXPECT_FAILS(hasty.CopyTable("a", "b", kill), kDeadlineExceeded, "");
    cluster_.Restart(shard);
    EXPECT_THAT(TableNamesOn(client_), testing::ElementsAre("a"));
    EXPECT_FAILS(client_.OpenTable("b"), kNotFound, "no table 'b'");
    Must(admin_.CopyTable("a", "b"));
    EXPECT_TRUE(Dump(Open("b")) == rows_);
    Must(admin_.DropTable("b"));
  }
}

TEST_F(ForkTest, ACopyGoesOnOnceAKilledServerIsBack) {
  for (const uint32_t shard : {0, 1}) {
    Must(admin_.CopyTable("a", "b",
                          OnceUnderWay([&] { cluster_.Restart(shard); })));
    EXPECT_TRUE(Dump(Open("b")) == rows_);
    Must(admin_.DropTable("b"));
  }
}

TEST_F(ForkTest, HandlesStayWithARenamedTableThroughRestoresOfBothNames) {
  const Floats initial = Rows(a_, unknown_);
  Must(client_.Save("first"));
  EXPECT_TRUE(Ends(Run("rename a b"), 0, "Renamed table 'a' to 'b'."));
  EXPECT_TRUE(Ends(Run("rename a c"), 4, "no table 'a'"));
  EXPECT_TRUE(Ends(Run("rename b b"), 1, "'b' exists"));
  Must(client_.Restore("first"));
  Must(AddOne(a_, {1}));
  const Client other = cluster_.Connect();
  EXPECT_TRUE(Dump(Must(other.OpenTable("a"))) == rows_);
  const auto trained = Dump(Must(other.OpenTable("b")));
  EXPECT_FALSE(trained == rows_);

  Must(other.Save("second"));
  Must(other.Restore("second"));
  EXPECT_TRUE(Dump(a_) == trained);
  for (const uint32_t shard : {0, 1}) cluster_.Restart(shard);
  TableConfig config = config_;
  config.name = "b";
  EXPECT_EQ(Rows(Must(client_.CreateTable(config)), unknown_), initial);
}

TEST_F(ForkTest, WhoeverNextUsesEitherNameFinishesARename) {
  Must(client_.Save("first"));
  const std::function<void()> uses[] = {
      [&] { Open("b"); },
      [&] { EXPECT_FAILS(client_.OpenTable("a"), kNotFound, "no table"); },
      [&] { EXPECT_FAILS(admin_.DropTable("a"), kNotFound, "no table"); },
      [&] { EXPECT_THAT(TableNamesOn(client_), testing::ElementsAre("b")); },
      [&] { Must(client_.Save("second")); },
      [&] {
        EXPECT_EQ(Must(Must(client_.CreateTable(config_)).Size()), 0);
        Must(admin_.DropTable("a"));
      },
      [&] {
        Must(client_.Restore("first"));
        Must(admin_.DropTable("a"));
      }};
  v1::DescribeTableRequest describe;
  describe.set_name("b");
  for (const auto& use : uses) {
    HalfRename("a", "b");
    if (&use == uses) cluster_.Restart(0);
    use();
    Must(SendRaw(Address(1), method::kDescribeTable, describe));
    EXPECT_TRUE(Dump(Open("b")) == rows_);
    Must(admin_.RenameTable("b", "a"));
  }
}

TEST_F(ForkTest, AnIncrementAfterTwoTablesSwapNamesRestoresEach) {
  Must(admin_.CopyTable("a", "b"));
  Must(AddOne(Open("b"), Range(2000)));
  Must(client_.Save("base"));
  for (const auto& [from, to] : {std::pair("a", "x"), {"b", "a"}, {"x", "b"}})
    Must(admin_.RenameTable(from, to));
  const auto a = Dump(Open("a")), b = Dump(Open("b"));
  Must(client_.Save("next", {.incremental = true}));
  Must(client_.Restore("next"));
  EXPECT_TRUE(Dump(Open("a")) == a);
  EXPECT_TRUE(Dump(Open("b")) == b);
}

TEST_F(ForkTest, ARestoreUnderAnotherNameLeavesTheOriginalAlone) {
  Filled(client_, {"other", 1});
  Must(client_.Save("first"));
  const auto states = StatesIn(a_);
  Must(AddOne(a_, Range(3000)));
  const auto trained = Dump(a_);
  EXPECT_TRUE(Ends(Run("restore first --tables a --as old"), 0, "old "));
  EXPECT_TRUE(Ends(Run("restore first --tables a --as bare --weights-only"), 0,
                   "bare "));
  EXPECT_TRUE(Dump(a_) == trained);
  EXPECT_TRUE(Dump(Open("old")) == rows_ && StatesIn(Open("old")) == states);
  EXPECT_TRUE(Dump(Open("bare")) == rows_);
  EXPECT_EQ(Rows(Open("old"), unknown_), Rows(a_, unknown_));

  Must(client_.Save("next", {.tables = {"old"}, .incremental = true}));
  Must(client_.Restore("next"));
  EXPECT_TRUE(Dump(Open("old")) == rows_);

  EXPECT_TRUE(Ends(Run("restore first --as x"), 2, "one name for each"));
  EXPECT_TRUE(
      Ends(Run("restore first --tables a,other --as x,x"), 2, "cannot both"));
  EXPECT_TRUE(Ends(Run("restore first --tables no --as x"), 4, "'no'"));
}

TEST_F(ForkTest, ARestoreUnderAnotherNameRollsForwardAfterACrash) {
  Must(client_.Save("first"));
  Must(AddOne(a_, Range(10)));
  v1::RestorePlan plan;
  plan.set_id(1);
  plan.set_checkpoint("first");
  plan.add_tables("a:old");
  Must(SendRaw(Address(0), method::kCheckRestore, plan));
  v1::CommitRestoreRequest commit;
  commit.set_id(1);
  WaitUntil(
      [&] { return SendRaw(Address(0), method::kCommitRestore, commit).ok(); });
  cluster_.Restart(0);
  const Table old = Open("old");
  cluster_.Restart(1);
  EXPECT_TRUE(Dump(old) == rows_);
  EXPECT_FALSE(Dump(a_) == rows_);
}

// The two tables have the same settings, so only their names tell them apart.
void ExpectLiveRestoresToTellTablesApart(const Client& client) {
  const Table a = Must(client.OpenTable("a"));
  Must(client.admin().CopyTable("a", "twin"));
  const Table twin = Must(client.OpenTable("twin"));
  Must(AddOne(twin, Range(100)));
  Must(client.Save("0"));
  for (int number = 0; const Table& table : {a, a, twin, twin, a}) {
    Must(AddOne(table, Range(1, number)));
    const std::string name = std::to_string(++number);
    Must(client.Save(name, {.incremental = true}));
    Must(client.Restore(
        name, {.live = true, .new_names = {{table.config().name, "served"}}}));
    EXPECT_TRUE(Dump(Must(client.OpenTable("served"))) == Dump(table)) << name;
  }
}

TEST_F(ForkTest, ALiveRestoreBuildsOnlyOnTheSameSavedTable) {
  ExpectLiveRestoresToTellTablesApart(client_);
}

TEST(ElasticFork, ALiveRestoreBuildsOnlyOnTheSameSavedTable) {
  const ElasticCluster cluster({.servers = 2});
  const Client client = cluster.Connect();
  Filled(client, Counter("a"), 500);
  ExpectLiveRestoresToTellTablesApart(client);
}

TEST(ElasticFork, CopiesAndRenamesOutliveServersWhileTrainingGoesOn) {
  ElasticCluster cluster({});
  const Client client = cluster.Connect();
  const auto rows = Dump(Filled(client, {"a", 8, Adam()}));
  CountingWorkers workers(cluster, "busy", 2);
  workers.AwaitProgress();
  Must(client.admin().CopyTable("busy", "fork"));
  Must(client.admin().RenameTable("busy", "renamed"));
  workers.AwaitProgress();
  cluster.ExpectAlike();

  Must(client.admin().CopyTable(
      "a", "b", OnceUnderWay([&] { cluster.Stop(1, SIGKILL); })));
  cluster.Start(1);
  cluster.AwaitSettled();
  Must(client.admin().CopyTable("b", "c"));
  cluster.Stop(0, SIGKILL);
  EXPECT_TRUE(Dump(Must(client.OpenTable("c"))) == rows);
  workers.StopAndCheck();
  EXPECT_THAT(TableNamesOn(client),
              testing::ElementsAre("a", "b", "c", "fork", "renamed"));
}

}  // namespace
}  // namespace sherwood
