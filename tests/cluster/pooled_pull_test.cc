// Bags that servers add up, against the client's own pooling.

#include "tests/support/raw_call.h"
#include "tests/support/test_cluster.h"

namespace sherwood {
namespace {

// Bags of random sizes over keys that repeat. The first is empty.
struct RandomBags {
  RandomBags(size_t count, size_t longest) {
    std::mt19937_64 random(count);
    while (offsets.size() <= count) {
      for (size_t left = random() % (longest + 1); left > 0; --left)
        keys.push_back(random() % 3000);
      offsets.push_back(std::ssize(keys));
    }
    weights = RandomFloats(random, keys.size());
  }

  Floats Pooled(const Table& table, Pooling pooling, bool has_weights = false,
                PullMode mode = PullMode::kEvaluation) const {
    Floats rows((offsets.size() - 1) * table.dim(), -99);
    const Bags bags = {pooling, offsets,
                       std::span(weights).first(has_weights ? keys.size() : 0)};
    Must(table.Pull(keys, rows, mode, {bags}));
    return rows;
  }

  Keys keys;
  std::vector<int64_t> offsets = {0, 0};
  Floats weights;
};

// It has rows for keys below 2,000.
Table RandomPoolTable(const Client& client, const std::string& name,
                      uint32_t dim) {
  std::mt19937_64 random(dim);
  Table table = Must(client.CreateTable({name, dim}));
  Must(table.Assign(Range(2000), RandomFloats(random, size_t{2000} * dim)));
  return table;
}

TEST(PooledOnServers, OneShardGivesTheClientsOwnBits) {
  const TestCluster cluster(1);
  const Table own = RandomPoolTable(cluster.Connect(), "t", 300);
  const Table summed =
      Must(cluster.Connect({.pool_on_servers = true}).OpenTable("t"));
  const RandomBags bags(20, 500);
  EXPECT_EQ(bags.Pooled(summed, Pooling::kMean),
            bags.Pooled(own, Pooling::kMean));
  EXPECT_EQ(bags.Pooled(summed, Pooling::kSum, true, PullMode::kTraining),
            bags.Pooled(own, Pooling::kSum, true, PullMode::kTraining));
  const RandomBags several_pieces(8000, 4);
  EXPECT_EQ(several_pieces.Pooled(summed, Pooling::kSum),
            several_pieces.Pooled(own, Pooling::kSum));
}

TEST(PooledOnServers, ServersReadEveryKeyAndABagThatIsTooLongIsPooledHere) {
  const TestCluster cluster(1);
  const Client client = cluster.Connect({.pool_on_servers = true});
  const Table table = Must(client.CreateTable(Counter("t")));
  Must(AddOne(table, {5}));
  uint64_t read = 0;
  for (const auto& [size, reads] : {std::pair(1000, 1000), {600'000, 1}}) {
    const std::vector<int64_t> offsets = {0, size};
    Floats sum(1);
    Must(table.Pull(Keys(size, 5), sum, PullMode::kEvaluation,
                    {{Pooling::kSum, offsets}}));
    EXPECT_EQ(sum[0], size);
    EXPECT_EQ(Must(DescribeServers(cluster.addresses()))[0].pulled_keys,
              read += reads);
  }
}

TEST(PooledOnServers, ACallMayMixTablesShardsAndPlainBatches) {
  const TestCluster cluster(3);
  const Client plain = cluster.Connect();
  const Table narrow = RandomPoolTable(plain, "narrow", 3);
  const Table wide = RandomPoolTable(plain, "wide", 16);
  const Client client = cluster.Connect({.pool_on_servers = true});
  const Table a = Must(client.OpenTable("narrow"));
  const Table b = Must(client.OpenTable("wide"));
  const RandomBags bags(50, 40);
  const size_t count = bags.keys.size();
  Floats means(150, -99), weighted(800, -99), rows(count * 3, -99);
  const auto found = std::make_unique<bool[]>(count);
  const std::vector<PullBatch> batches = {
      {a, bags.keys, means, {{Pooling::kMean, bags.offsets}}},
      {a, bags.keys, rows},
      {b, {}, {}, {{Pooling::kSum}}},
      {b,
       bags.keys,
       weighted,
       {{Pooling::kSum, bags.offsets, bags.weights}, {found.get(), count}}}};
  Must(client.PullAsync(batches, PullMode::kEvaluation).Wait());

  const auto near = testing::FloatNear(1e-5);
  EXPECT_THAT(means,
              testing::Pointwise(near, bags.Pooled(narrow, Pooling::kMean)));
  EXPECT_THAT(weighted,
              testing::Pointwise(near, bags.Pooled(wide, Pooling::kSum, true)));
  EXPECT_EQ(rows, Rows(narrow, bags.keys, PullMode::kEvaluation));
  for (size_t i = 0; i < count; ++i) ASSERT_EQ(found[i], bags.keys[i] < 2000);
  EXPECT_FAILS(a.Pull(Range(2), means, PullMode::kEvaluation,
                      {{Pooling::kSum, bags.offsets}}),
               kInvalidArgument, "offsets must");
}

TEST(PooledOnServers, AServerRefusesBagsThatDoNotFitTheirKeys) {
  const TestCluster cluster(2);
  Must(cluster.Connect().CreateTable({"t", 4096}));
  const std::string& address = cluster.server(0).address();
  const uint64_t id = TableIdOn(internal::Channel(address), "t");
  const auto send = [&](const Keys& keys, const std::vector<uint32_t>& sizes,
                        const std::vector<uint32_t>& bag_counts,
                        const Floats& weights = {}) {
    const auto bytes = [](const auto& values) {
      return std::string(reinterpret_cast<const char*>(values.data()),
                         values.size() * sizeof(values[0]));
    };
    v1::PullPooledRequest request;
    request.add_tables()->set_table_id(id);
    request.mutable_tables(0)->set_key_count(keys.size());
    request.mutable_bag_counts()->Add(bag_counts.begin(), bag_counts.end());
    request.set_keys(bytes(keys));
    request.set_bag_sizes(bytes(sizes));
    request.set_weights(bytes(weights));
    return SendRaw(address, method::kPullPooled, request);
  };
  const Key own = cluster.KeyOn(0);
  Must(send({own, own}, {0, 2, 0}, {3}, {1, 2}));
  EXPECT_FAILS(send({own}, {1}, {}), kInvalidArgument, "bag_counts");
  EXPECT_FAILS(send({own}, {1}, {2}), kInvalidArgument, "bag_sizes has 4");
  EXPECT_FAILS(send({own}, {UINT32_MAX, 2}, {2}), kInvalidArgument, "add up");
  EXPECT_FAILS(send({own}, {1}, {1}, {1, 2}), kInvalidArgument, "weights has");
  EXPECT_FAILS(send({}, std::vector<uint32_t>(2000), {2000}), kInvalidArgument,
               "the reply would have");
  EXPECT_FAILS(send(Keys(20'000, own), {20'000}, {1}), kInvalidArgument,
               "the keys' rows have");
  EXPECT_FAILS(send({cluster.KeyOn(1)}, {1}, {1}), kFailedPrecondition,
               "belong to another");
}

}  // namespace
}  // namespace sherwood
