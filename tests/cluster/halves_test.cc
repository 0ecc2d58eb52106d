// 16-bit rows, on the servers and on the wire.

#include <gmock/gmock.h>

#include <numeric>

#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

class Halves : public testing::TestWithParam<Dtype> {
 protected:
  Table Make(TableConfig config) const {
    config.dtype = GetParam();
    return Must(client_.CreateTable(config));
  }

  // Between 1 and 2.
  const float gap_ = GetParam() == Dtype::kFloat16 ? 0x1p-10F : 0x1p-7F;
  const ScratchFiles files_;
  const TestCluster cluster_{2, {"--checkpoint-dir=" + files_.Path("saves")}};
  const Client client_ = cluster_.Connect();
};
INSTANTIATE_TEST_SUITE_P(Of, Halves,
                         testing::Values(Dtype::kFloat16, Dtype::kBfloat16),
                         [](const auto& info) {
                           return info.index == 0 ? "Float16" : "Bfloat16";
                         });

TEST_P(Halves, StepsFarBelowTheGapAddUp) {
  const Table table = Make({"t", 9, Sgd{1}, Constant{1}});
  const Keys keys = Range(1000);
  for (int i = 0; i < 100; ++i)
    Must(table.Push(keys, Floats(9000, -gap_ / 20)));
  Floats gaps = Rows(table, keys);
  for (float& weight : gaps) weight = (weight - 1) / gap_;
  // Each is binomial: 100 draws with a chance of 1 in 20, and apart from the
  // rest.
  double squares = 0, products = 0;
  for (size_t i = 0; i < gaps.size(); ++i) {
    squares += (gaps[i] - 5) * (gaps[i] - 5);
    products += (gaps[i] - 5) * (gaps[(i + 1) % 9000] - 5);
  }
  EXPECT_NEAR(std::reduce(gaps.begin(), gaps.end()) / 9000, 5, 0.15);
  EXPECT_NEAR(squares / 9000, 4.75, 0.5);
  EXPECT_NEAR(products / 9000, 0, 0.35);
}

TEST_P(Halves, EveryOptimizerFollowsFloat32WithItsStateWhole) {
  const Keys keys = Range(200);
  for (const Optimizer& optimizer : std::initializer_list<Optimizer>{
           Sgd{1e3F}, Adagrad{0.1F}, RowwiseAdagrad{0.1F}, Adam{0.1F}}) {
    for (const uint32_t dim : {1, 7, 40}) {
      const std::string name = absl::StrCat(optimizer.index(), "-", dim);
      const Table half =
          Make({"half" + name, dim, optimizer, Uniform{1.25F, 1.5F}, 1});
      const Table full = Must(client_.CreateTable(
          {"full" + name, dim, optimizer, Uniform{1.25F, 1.5F}, 1}));
      const Floats initial = Rows(half, keys);
      Must(half.Push(keys, Floats(keys.size() * dim, 0)));
      Must(full.Push(keys, Floats(keys.size() * dim, 0)));
      ASSERT_EQ(Rows(half, keys), initial);
      std::mt19937_64 random(dim);
      for (int step = 0; step < 3; ++step) {
        Floats gradients = RandomFloats(random, keys.size() * dim);
        for (float& gradient : gradients)
          gradient *= 1e-4F;  // fp16 could not hold its square.
        Must(half.Push(keys, gradients));
        Must(full.Push(keys, gradients));
      }
      ASSERT_THAT(
          Rows(half, keys),
          testing::Pointwise(testing::FloatNear(3.5F * gap_), Rows(full, keys)))
          << name;
    }
  }
}

TEST_P(Halves, WhatIsTooLargeIsRefusedOrLeavesTheRow) {
  const Table table = Make({"t", 2, Sgd{1}, Constant{0}});
  const float largest = GetParam() == Dtype::kFloat16 ? 65504 : 0x1.fep127F;
  EXPECT_FAILS(table.Assign({{8}}, {{0, 3.4e38F}}), kInvalidArgument,
               "key 8: column 1 is 3.4e+38, too large for");
  Must(table.Assign({{8}}, {{1 + gap_ * 0.6F, largest}}));
  Receipt receipt;
  Must(table.Push({{8}}, {{1, -largest / 64}}, {}, &receipt));
  EXPECT_EQ(receipt.overflowed_rows(), 1);
  EXPECT_THAT(Rows(table, {8}), testing::ElementsAre(1 + gap_, largest));
}

TEST_P(Halves, TheWireRoundsAnyTableAndLeavesItsOwnTypeExact) {
  const Table half = Make({"half", 7, Sgd{1}, Normal{0, 1}, 1});
  Must(client_.CreateTable({"full", 7, Sgd{1}, Normal{0, 1}, 1}));
  const Client narrow = cluster_.Connect({.wire_dtype = GetParam()});
  Keys keys = Range(20'000);
  keys.push_back(3);
  for (const char* name : {"half", "full"}) {
    const Table table = Must(narrow.OpenTable(name));
    EXPECT_EQ(Rows(table, keys), Rows(half, keys));
    const int64_t offsets[] = {0, 5};
    Floats pooled(7), expected(7);
    Must(table.Pull(Range(5), pooled, PullMode::kTraining,
                    {{Pooling::kSum, offsets}}));
    Must(half.Pull(Range(5), expected, PullMode::kTraining,
                   {{Pooling::kSum, offsets}}));
    EXPECT_EQ(pooled, expected);
  }
  const Table full = Must(narrow.OpenTable("full"));
  Must(full.Assign({{3}}, Floats(7, 3.4e38F)));
  EXPECT_FAILS(TryRows(full, keys), kOutOfRange,
               "key 3: column 0 is 3.4e+38, too large");
}

TEST_P(Halves, GradientsAreSummedInFullAndRoundedOnceForTheWire) {
  const Client narrow = cluster_.Connect({.gradient_dtype = GetParam()});
  const Table table = Must(narrow.CreateTable({"t", 1, Sgd{1}, Constant{0}}));
  // Rounding after each term would lose both halves of the gap.
  Must(table.Push({{7, 7, 7, 8}}, {{1, gap_ / 2, gap_ / 2, 1 + gap_ / 4}}));
  EXPECT_THAT(Rows(table, {7, 8}), testing::ElementsAre(-1 - gap_, -1));

  const Group group = Must(narrow.JoinGroup({.name = "g", .size = 1}));
  const Floats gradient = {1 + gap_ / 4};
  Must(group.Push({{{table, {{8}}, gradient}}}));
  Must(table.Assign({{9}}, gradient));
  EXPECT_THAT(Rows(table, {8, 9}), testing::ElementsAre(-2, gradient[0]));

  EXPECT_FAILS(table.Push({{7, 8}}, {{1, 3.4e38F}}), kInvalidArgument,
               "key 8: column 0 is 3.4e+38, too large");
  EXPECT_THAT(Rows(table, {7}), testing::ElementsAre(-1 - gap_));
}

TEST_P(Halves, TakeHalfTheBytesAndSurviveCheckpointsAndExport) {
  const Table table = Make({.name = "t",
                            .dim = 63,
                            .optimizer = RowwiseAdagrad(),
                            .retention = {.min_count = 2}});
  for (const size_t count : {100'000, 101'000})
    Must(AddOne(table, Range(count)));
  const TableInfo info = Must(client_.admin().DescribeTable("t"));
  EXPECT_LT((info.bytes - info.waiting_bytes) / info.rows, 220);
  const auto rows = Dump(table);
  Must(client_.Save("s"));
  Must(client_.Restore("s", {.weights_only = true}));
  EXPECT_TRUE(Dump(Must(client_.OpenTable("t"))) == rows);

  const std::string sherwood = "sherwood --servers " + cluster_.addresses(),
                    file = files_.Path("t.npy");
  EXPECT_TRUE(Ends(Shell(sherwood + " export t " + file +
                         " --from-checkpoint " + files_.Path("saves/s")),
                   0, "100,000 rows"));
  EXPECT_TRUE(
      Ends(Shell(sherwood + " import copy " + file), 0, "100,000 rows"));
  EXPECT_EQ(Rows(Must(client_.OpenTable("copy")), Range(1000)),
            Rows(Must(client_.OpenTable("t")), Range(1000)));
}

}  // namespace
}  // namespace sherwood
