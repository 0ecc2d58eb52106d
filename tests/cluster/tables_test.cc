#include <future>

#include "core/settings.h"
#include "tests/support/test_cluster.h"

namespace sherwood {
namespace {

TEST(Tables, EverySettingSurvivesTheRoundTrip) {
  const TestCluster cluster(2);
  const Client client = cluster.Connect();
  const TableConfig configs[] = {
      {"a", 1, Sgd{0}, Constant{3}, 0, Layout::kPacked},
      {"b", 2, Adagrad{1, 2, 3}, Uniform{0, 5}, 1},
      {"c", 3, RowwiseAdagrad{3, 2, 1}, Normal{1, 2}, UINT64_MAX},
      {"d", 4, Adam{1, 0, 0.5F, 2, 3}, TruncatedNormal{2, 0}, 3},
      {"e", 4096, Ftrl{1, 2, 3, 4}, Uniform{}, 4}};
  for (const TableConfig& config : configs)
    Must(AddOne(Must(client.CreateTable(config)), Range(config.name[0] - 'a')));
  const std::vector<TableInfo> tables =
      Must(cluster.Connect().admin().ListTables());
  ASSERT_EQ(tables.size(), 5);
  for (size_t i = 0; i < 5; ++i) {
    EXPECT_TRUE(tables[i].config == configs[i])
        << Differences(tables[i].config, configs[i]);
    EXPECT_EQ(tables[i].rows, i);
    EXPECT_EQ(tables[i].missing_shards, 0);
  }
}

TEST(Tables, CreatingAgainOpensOrNamesWhatDiffers) {
  const TestCluster cluster(2);
  std::vector<std::future<void>> workers(6);
  for (auto& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      Must(
          AddOne(Must(cluster.Connect().CreateTable(Counter("t"))), Range(20)));
    });
  }
  for (auto& worker : workers) worker.get();
  const Client client = cluster.Connect();
  EXPECT_EQ(Rows(Must(client.OpenTable("t")), Range(20)), Floats(20, 6));
  EXPECT_FAILS(client.CreateTable({"t", 2, Sgd{0.5F}, Constant{0}}),
               kAlreadyExists,
               "dim is 1, not 2; optimizer is sgd(lr=1), not sgd(lr=0.5)");
  EXPECT_FAILS(client.OpenTable("u"), kNotFound, "there is no table 'u'");
}

TEST(Tables, AlteringReachesEveryShardAndEveryHandle) {
  const TestCluster cluster(3);
  const Table table = Must(cluster.Connect().CreateTable(Counter("t")));
  const Admin admin = cluster.Connect().admin();
  Must(admin.AlterTable("t", Sgd{3}));
  Must(AddOne(table, Range(50)));
  EXPECT_EQ(Rows(table, Range(50)), Floats(50, 3));
  EXPECT_FAILS(admin.AlterTable("t", Adam{}), kInvalidArgument,
               "uses sgd, which cannot change to adam");
  EXPECT_FAILS(admin.AlterTable("t", Sgd{-1}), kInvalidArgument, "lr");
}

TEST(Tables, DroppingFreesRowsAndOldHandlesNeverSeeTheNextTable) {
  const TestCluster cluster(2);
  const Client client = cluster.Connect();
  const Table old = Must(client.CreateTable(Counter("t", 64)));
  Must(AddOne(old, Range(60'000)));
  const auto memory = [&] {
    return Must(DescribeServers(cluster.addresses()))[1].row_memory_bytes;
  };
  EXPECT_GT(memory(), 7 << 20);
  Must(client.admin().DropTable("t"));
  // A background thread may hold the table a moment longer.
  WaitUntil([&] { return memory() <= 4 << 20; });
  EXPECT_FAILS(client.admin().DropTable("t"), kNotFound, "no table");
  EXPECT_EQ(Must(Must(client.CreateTable(Counter("t", 64))).Size()), 0);
  EXPECT_FAILS(TryRows(old, {1}), kNotFound, "dropped");
  EXPECT_FAILS(old.Size(), kNotFound, "dropped");
}

TEST(Connecting, TakesAnyOrderAndNamesWhatIsWrongWithTheList) {
  const TestCluster cluster(2);
  const TestCluster stranger(2, {"--slots=64"});
  const std::string a = cluster.server(0).address();
  const std::string b = cluster.server(1).address();
  Must(AddOne(
      Must(Must(Client::Connect(b + ", " + a)).CreateTable(Counter("t"))),
      Range(20)));
  EXPECT_EQ(Rows(Must(cluster.Connect().OpenTable("t")), Range(20)),
            Floats(20, 1));
  EXPECT_FAILS(Client::Connect(a), kInvalidArgument, "shard 1 is missing");
  EXPECT_FAILS(Client::Connect(a + "," + b + "," + a), kInvalidArgument,
               "shard 0 is listed twice");
  EXPECT_FAILS(Client::Connect(a + "," + stranger.server(1).address()),
               kInvalidArgument, "--slots 64");
  EXPECT_FAILS(Client::Connect(""), kInvalidArgument, "no servers");
  EXPECT_FAILS(
      Client::Connect(a, {.timeout = std::chrono::milliseconds::max()}),
      kInvalidArgument, "timeout");
  EXPECT_FAILS(Client::Connect(a, {.max_async_calls = 0}), kInvalidArgument,
               "max_async_calls");
}

}  // namespace
}  // namespace sherwood
