#include "tests/support/elastic_cluster.h"

namespace sherwood {
namespace {

// Each server has about 24 MiB for rows, and at first all 120 MiB of them.
TEST(ElasticSpill, TablesPastFullMemoryOutliveAMoveAndADeath) {
  constexpr uint32_t kDim = 250;
  constexpr Key kKeys = 120'000, kBatch = 1000;
  ElasticCluster cluster(
      {.servers = 2,
       .flags = {"--memory-limit=128MiB", "--request-memory=24MiB",
                 "--disk-limit=512MiB"}});
  const Client client = cluster.Connect();
  TableConfig config = Counter("t", kDim);
  config.spill = true;
  const Table table = Must(client.CreateTable(config));

  // A row is its key, and 1 more for each push.
  Floats expected(kKeys);
  std::iota(expected.begin(), expected.end(), 0.0F);
  const auto expected_rows = [&](const Keys& keys) {
    Floats rows;
    for (const Key key : keys) rows.insert(rows.end(), kDim, expected[key]);
    return rows;
  };
  for (Key first = 0; first < kKeys; first += kBatch)
    Must(table.Assign(Range(kBatch, first),
                      expected_rows(Range(kBatch, first))));
  EXPECT_GT(Must(client.admin().ListTables())[0].cold_rows, kKeys / 4 * 3);

  std::jthread trainer([&](const std::stop_token& stop) {
    std::mt19937_64 random(1);
    for (Keys keys(100); !stop.stop_requested();) {
      for (Key& key : keys) ++expected[key = random() % kKeys];
      ASSERT_EQ(AddOne(table, keys), absl::OkStatus());
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  });
  cluster.Add();
  cluster.AwaitSettled();
  cluster.ExpectAlike();
  cluster.Stop(0, SIGKILL);
  cluster.AwaitSettled();
  trainer = {};

  EXPECT_TRUE(
      Ends(Command(cluster, "status --compare"), 0, "Compared 16 copies"));
  EXPECT_EQ(Must(table.Size()), kKeys);
  for (Key first = 0; first < kKeys; first += kBatch) {
    const Keys keys = Range(kBatch, first);
    ASSERT_TRUE(Rows(table, keys) == expected_rows(keys)) << first;
  }
}

}  // namespace
}  // namespace sherwood
