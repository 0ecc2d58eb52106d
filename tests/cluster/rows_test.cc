#include <sys/sysinfo.h>

#include <cmath>
#include <map>

#include "tests/support/test_cluster.h"

namespace sherwood {
namespace {

using Offsets = std::vector<int64_t>;

struct ModelRow {
  Floats weights;
  uint32_t count = 0;
  bool operator==(const ModelRow&) const = default;
};
using Model = std::map<Key, ModelRow>;

Model ScanAll(const Table& table) {
  Model rows;
  Must(table.Scan([&](const ScanPage& page) {
    for (size_t i = 0; i < page.keys.size(); ++i) {
      const auto row = page.rows.subspan(i * table.dim(), table.dim());
      EXPECT_TRUE(rows.emplace(page.keys[i], ModelRow{{row.begin(), row.end()},
                                                      page.counts[i]})
                      .second);
    }
    return true;
  }));
  return rows;
}

class RowsTest : public testing::Test {
 protected:
  Table Create(const TableConfig& config) {
    return Must(client_.CreateTable(config));
  }

  TestCluster cluster_{3};
  Client client_ = cluster_.Connect();
};

TEST_F(RowsTest, RandomOperationsMatchAPlainModel) {
  std::mt19937_64 random(1);
  for (const uint32_t dim : {1, 9, 34, 35}) {
    const Table table = Create(Counter(absl::StrCat("t", dim), dim));
    Model model;
    for (int step = 0; step < 60; ++step) {
      Keys keys(random() % 300);
      for (Key& key : keys) key = random() % 2000 - 1000;
      Floats values(keys.size() *
                    dim);  // Small integers, so that sums are exact.
      for (float& value : values) value = static_cast<float>(random() % 9);
      const uint64_t kind = random() % 4;
      Must(kind == 0   ? table.Erase(keys)
           : kind == 1 ? table.Assign(keys, values)
                       : table.Push(keys, values));
      for (size_t i = 0; i < keys.size(); ++i) {
        ModelRow& row =
            model.try_emplace(keys[i], ModelRow{Floats(dim)}).first->second;
        for (size_t j = 0; j < dim; ++j)
          row.weights[j] = kind == 1 ? values[i * dim + j]
                                     : row.weights[j] - values[i * dim + j];
        if (kind > 1) ++row.count;
        if (kind == 0) model.erase(keys[i]);
      }

      for (Key& key : keys) key = random() % 2000 - 1000;
      const auto found = std::make_unique<bool[]>(keys.size());
      Must(table.Pull(keys, values, PullMode::kTraining,
                      {.found = {found.get(), keys.size()}}));
      for (size_t i = 0; i < keys.size(); ++i) {
        ASSERT_EQ(found[i], model.contains(keys[i]));
        ASSERT_EQ(Floats(&values[i * dim], &values[i * dim] + dim),
                  found[i] ? model[keys[i]].weights : Floats(dim));
      }
    }
    EXPECT_EQ(Must(table.Size()), model.size());
    EXPECT_TRUE(ScanAll(table) == model);
  }
}

TEST_F(RowsTest, NoKeyIsSpecial) {
  const Table table = Create(Counter("t"));
  const Keys keys = {0, Key(-1), Key(-2), Key{1} << 63, (Key{1} << 63) - 1};
  Must(table.Push(keys, Floats{-1, -2, -3, -4, -5}));
  EXPECT_EQ(Rows(table, keys), (Floats{1, 2, 3, 4, 5}));
}

TEST_F(RowsTest, APullNeverWritesAndAPushStartsFromWhatItGave) {
  const TableConfig config = {"t", 5, Sgd{1}, Normal{0, 1}};
  const Table table = Create(config);
  const Keys keys = Range(100);
  Floats initial = Rows(table, keys);
  EXPECT_NE(initial[0], initial[5]);
  EXPECT_EQ(Rows(table, keys), initial);
  EXPECT_EQ(Rows(table, keys, PullMode::kEvaluation), Floats(500));
  EXPECT_EQ(Must(table.Size()), 0);

  const TestCluster other(1, {"--slots=2"});
  EXPECT_EQ(Rows(Must(other.Connect().CreateTable(config)), keys), initial);

  Must(AddOne(table, keys));
  for (float& weight : initial) weight += 1;
  EXPECT_EQ(Rows(table, keys, PullMode::kEvaluation), initial);
}

// Adagrad's first step is the whole rate, whatever the gradient's size, so a
// second step shows.
TEST_F(RowsTest, AKeyTakesOneStepForAllItsBatchesAndAssignResetsItsState) {
  const Table table = Create({"t", 1, Adagrad{.lr = 1}, Constant{0}});
  const Table same = Must(client_.OpenTable("t"));
  const Table other = Create(Counter("other"));
  const std::vector<uint32_t> counts = {10, 70'000};
  Must(
      client_.Push({{{table, Keys{1, 1}, Floats{-1, -1}},
                     {other, Range(500), Floats(500, -1)},
                     {same, Keys{1, 2}, Floats{-1, -1}, {.counts = counts}}}}));
  EXPECT_TRUE(ScanAll(table) == (Model{{1, {{1}, 12}}, {2, {{1}, 65'535}}}));
  EXPECT_TRUE(ScanAll(other)[7] == (ModelRow{{1}, 1}));

  Must(table.Push(Keys{1}, Floats{-4}));
  EXPECT_FLOAT_EQ(Rows(table, {1})[0], 1.8F);
  Must(table.Assign(Keys{1}, Floats{5}));
  Must(table.Push(Keys{1}, Floats{-4}));
  EXPECT_EQ(Rows(table, {1})[0], 6);
}

TEST_F(RowsTest, APushMayBringItsOwnRateEvenZero) {
  const Table table = Create(Counter("t"));
  Must(table.Push(Keys{1}, Floats{-1}, {.learning_rate = 0.25F}));
  Must(table.Push(Keys{1}, Floats{-1}, {.learning_rate = 0}));
  Must(table.Push(Keys{1}, Floats{-1}));
  EXPECT_EQ(Rows(table, {1})[0], 1.25F);
}

TEST_F(RowsTest, PoolingSpansServersAndHasABackwardPush) {
  const Table table = Create(Counter("t", 2));
  const Keys stored = {cluster_.KeyOn(0), cluster_.KeyOn(1), cluster_.KeyOn(2)};
  Must(table.Assign(stored, Floats{1, 10, 2, 20, 4, 40}));
  const Keys keys = {stored[0], stored[1], stored[2], stored[0], stored[2]};
  const Offsets offsets = {0, 0, 4, 5, 5};
  const Floats weights = {1, 2, 3, 4, -1};
  const Bags sum = {Pooling::kSum, offsets}, mean = {Pooling::kMean, offsets},
             weighted = {Pooling::kSum, offsets, weights};
  Floats a(8, NAN), b(8, NAN), c(8, NAN), d(10, NAN);
  Must(client_.Pull({{{table, keys, a, {sum}},
                      {table, keys, b, {mean}},
                      {table, keys, c, {weighted}},
                      {table, keys, d}}}));
  EXPECT_EQ(a, (Floats{0, 0, 8, 80, 4, 40, 0, 0}));
  EXPECT_EQ(b, (Floats{0, 0, 2, 20, 4, 40, 0, 0}));
  EXPECT_EQ(c, (Floats{0, 0, 21, 210, -4, -40, 0, 0}));
  EXPECT_EQ(d, (Floats{1, 10, 2, 20, 4, 40, 1, 10, 4, 40}));

  const auto backward = [&](const Bags& bags) {
    Must(table.Erase(stored));
    Must(table.Push(keys, Floats{9, 9, -4, -8, -100, 0, 9, 9}, {bags}));
    return Rows(table, stored);
  };
  EXPECT_EQ(backward(sum), (Floats{8, 16, 4, 8, 104, 8}));
  EXPECT_EQ(backward(mean), (Floats{2, 4, 1, 2, 101, 2}));
  EXPECT_EQ(backward(weighted), (Floats{20, 40, 8, 16, -88, 24}));
}

TEST_F(RowsTest, EmptyCallsSucceed) {
  const Table table = Create(Counter("t", 2));
  Receipt receipt;
  Must(table.Push({}, {}, {}, &receipt));
  EXPECT_EQ(receipt.outcome(), Outcome::kApplied);
  Must(table.Pull({}, {}));
  Must(table.Erase({}));
  Must(client_.Pull({}));
  Floats rows(4, NAN);
  Must(table.Pull({}, rows, PullMode::kTraining,
                  {{Pooling::kMean, Offsets{0, 0, 0}}}));
  EXPECT_EQ(rows, Floats(4));
  EXPECT_TRUE(ScanAll(table).empty());
}

TEST_F(RowsTest, ValuesThatAreNotFiniteAreRefusedWhole) {
  const Table table = Create(Counter("t", 2));
  Receipt receipt;
  EXPECT_FAILS(table.Push(Keys{1, 2}, Floats{0, 0, 0, NAN}, {}, &receipt),
               kInvalidArgument, "table 't', key 2: column 1 is NaN");
  EXPECT_EQ(receipt.outcome(), Outcome::kNotApplied);
  EXPECT_FAILS(receipt.Resume(), kFailedPrecondition, "refused");
  EXPECT_FAILS(table.Push(Keys{1, 3, 3}, Floats{0, 0, 3e38F, 0, 3e38F, 0}),
               kInvalidArgument, "key 3: column 0 is infinite");
  EXPECT_FAILS(table.Assign(Keys{4}, Floats{-INFINITY, 0}), kInvalidArgument,
               "key 4");
  EXPECT_EQ(Must(table.Size()), 0);

  Must(table.Assign(Keys{1}, Floats{3e38F, 7}));
  Must(table.Push(Keys{1, 2}, Floats{-3e38F, 1, -1, -1}, {}, &receipt));
  EXPECT_EQ(receipt.overflowed_rows(), 1);
  EXPECT_EQ(Rows(table, {1, 2}), (Floats{3e38F, 7, 1, 1}));
}

TEST_F(RowsTest, BadArgumentsAreNamed) {
  const Table table = Create(Counter("t", 2));
  const Keys keys = {1, 2};
  Floats four(4), two(2);
  EXPECT_FAILS(table.Pull(keys, two), kInvalidArgument,
               "table 't': 2 keys of dim 2 need 4 floats, not 2");
  EXPECT_FAILS(table.Assign(keys, two), kInvalidArgument, "need 4 floats");
  for (const Offsets& offsets : {Offsets{}, Offsets{1, 2}, Offsets{0, 1},
                                 Offsets{0, 3, 2}, Offsets{0, -1, 2}}) {
    EXPECT_FAILS(table.Push(keys, four, {{Pooling::kSum, offsets}}),
                 kInvalidArgument, "offsets must");
  }
  EXPECT_FAILS(table.Push(keys, two, {{Pooling::kMean, Offsets{0, 2}, two}}),
               kInvalidArgument, "weights need sum");
  EXPECT_FAILS(table.Push(keys, two, {{Pooling::kSum, Offsets{0, 2}, four}}),
               kInvalidArgument, "4 weights for 2 keys");
  EXPECT_FAILS(table.Push(keys, four, {{Pooling::kNone, Offsets{0, 2}}}),
               kInvalidArgument, "offsets need");
  EXPECT_FAILS(table.Push(keys, four, {.counts = std::vector<uint32_t>{1}}),
               kInvalidArgument, "1 counts");
  EXPECT_FAILS(table.Push(keys, four, {.learning_rate = -1}), kInvalidArgument,
               "learning_rate");
  EXPECT_FAILS(client_.Push({{{table, keys, four, {.learning_rate = 1}},
                              {table, keys, four}}}),
               kInvalidArgument, "different learning rates");
  EXPECT_FAILS(cluster_.Connect().Pull({{{table, keys, four}}}),
               kInvalidArgument, "another client");
}

TEST_F(RowsTest, AsynchronousCallsCopyTheirInputAndFlushReportsFailures) {
  const Table table = Create(Counter("t"));
  for (int i = 0; i < 50; ++i)
    client_.PushAsync({{{table, Range(300), Floats(300, -1)}}});
  Must(client_.Flush());
  Floats waited(300), dropped(300);
  const PendingPull pull = client_.PullAsync({{{table, Range(300), waited}}});
  std::ignore = client_.PullAsync({{{table, Range(300), dropped}}});
  Must(pull.Wait());
  EXPECT_EQ(waited, Floats(300, 50));
  EXPECT_EQ(dropped, waited);

  EXPECT_FAILS(client_.PushAsync({{{table, Keys{1}, Floats{NAN}}}}).Wait(),
               kInvalidArgument, "NaN");
  Must(client_.Flush());
  Must(client_.admin().DropTable("t"));
  client_.PushAsync({{{table, Keys{1}, Floats{1}}}});
  EXPECT_FAILS(client_.Flush(), kNotFound, "dropped");
  Must(client_.Flush());
}

TEST_F(RowsTest, PushesInFlightOutliveTheirClient) {
  const Table table = Create(Counter("t"));
  {
    const Client brief = cluster_.Connect();
    const Table own = Must(brief.OpenTable("t"));
    for (int i = 0; i < 10; ++i)
      brief.PushAsync({{{own, Keys{1}, Floats{-1}}}});
  }
  EXPECT_EQ(Rows(table, {1})[0], 10);
}

void CheckLargeBatch(const TestCluster& cluster, size_t key_count) {
  const Table table =
      Must(cluster.Connect().CreateTable(Counter("large", 4096)));
  const Keys keys = Range(key_count);
  Floats values(key_count * 4096);
  for (size_t i = 0; i < values.size(); i += 1023)
    values[i] = -static_cast<float>(i % 100'003);
  Must(table.Push(keys, values));
  Must(table.Pull(keys, values));
  for (size_t i = 0; i < values.size(); i += 1023)
    ASSERT_EQ(values[i], static_cast<float>(i % 100'003));
  size_t scanned = 0;
  Must(table.Scan([&](const ScanPage& page) {
    return (scanned += page.keys.size()) < 3000;
  }));
  EXPECT_GE(scanned, std::min<size_t>(key_count, 3000));
  EXPECT_LE(scanned, std::min<size_t>(key_count, 3300));
}

TEST(LargeBatch, IsSplitEvenWithinOneSlot) {
  CheckLargeBatch(TestCluster(1, {"--slots=1"}), 1500);
}

TEST(LargeBatch, MayPassTwoGibibytes) {
  struct sysinfo machine = {};
  sysinfo(&machine);
  if (machine.totalram * machine.mem_unit < uint64_t{15} << 30)
    GTEST_SKIP() << "needs 16 GB of memory";
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  GTEST_SKIP() << "too slow under AddressSanitizer";
#endif
  CheckLargeBatch(TestCluster(1), 132'000);
}

}  // namespace
}  // namespace sherwood
