#include "tests/cli/format_test.h"

namespace sherwood::formats {
namespace {

class PaddleFormat : public FormatTest {
 protected:
  SourceOptions Block(const std::string& meta, const std::string& lines) {
    files_.Write("emb.block0.meta", meta);
    return {{files_.Write("emb.block0.txt", lines)}};
  }

  SourceOptions Part(const std::string& rule, const std::string& lines) {
    return {.location = {files_.Write("part-000-00000", lines)},
            .dim = 3,
            .paddle_rule = rule};
  }

  const std::string meta_ =
      "param=emb\nshard_id=0\nrow_names=Moment,Param,LearningRate\n"
      "row_dims=1,2,1\ncount=2\n";
};

TEST_F(PaddleFormat, BlocksGiveParamOfAdmittedRows) {
  const SourceOptions first =
      Block(meta_, "42\t7\t0\t1\tnan,0.5,1e+06,9,\n43\t1\t0\t0\t0,0,0,0\n");
  EXPECT_EQ(LoadSource(first), (Loaded{Format::kPaddle, {42}, {0.5, 1e6}}));

  files_.Write("emb.block1.meta", meta_);
  files_.Write("emb.block1.txt", "1\t9,1,2,9\n18446744073709551615\t9,3,4,9\n");
  EXPECT_EQ(
      LoadSource({{files_.folder()}}),
      (Loaded{Format::kPaddle, {42, 1, UINT64_MAX}, {0.5, 1e6, 1, 2, 3, 4}}));
  EXPECT_EQ(Must(CheckSource({{files_.folder()}})).skipped_rows, 1);
}

TEST_F(PaddleFormat, BadBlocksAreNamed) {
  const std::pair<const char*, const char*> kLines[] = {
      {"1\t9,1,2,9\n", "has 1 rows, but"},
      {"1\t9,1,2\n", "line 1: it has 3 numbers, not 4"},
      {"1\t9,1,inf,9\n", "line 1: value 2 is infinite"},
      {"1\t9,1,2,x\n", "'x' is not a number"},
      {"1\t7\t9,1,2,9\n", "it has 3 columns"},
      {"1\t7\t0\t2\t9,1,2,9\n", "not 0 or 1"},
      {"a\t9,1,2,9\n", "the key 'a'"}};
  for (const auto& [lines, message] : kLines)
    EXPECT_TRUE(IsRefused(Block(meta_, lines), message));

  const std::pair<const char*, const char*> kMetas[] = {
      {"count=0\nrow_names=W\nrow_dims=2", "have one Param"},
      {"count=0\nrow_names=Param\nrow_dims=2,1", "must match row_dims"},
      {"count=0\nrow_names=Param\nrow_dims=-2", "is not a width"},
      {"row_names=Param\nrow_dims=2", "meta is ''"}};
  for (const auto& [meta, message] : kMetas)
    EXPECT_TRUE(IsRefused(Block(meta, ""), message));

  SourceOptions with_rule = Block(meta_, "");
  with_rule.paddle_rule = "adam";
  EXPECT_TRUE(IsRefused(with_rule, "--paddle-rule does not apply"));
}

TEST_F(PaddleFormat, AFolderThatLacksFilesIsRefused) {
  EXPECT_TRUE(IsRefused({{files_.folder()}}, "not one table of a Paddle"));
  EXPECT_TRUE(IsRefused({{files_.folder()}}, "name one partition's folder"));
  files_.Write("emb.block0.txt", "");
  EXPECT_TRUE(IsRefused({{files_.folder()}}, "emb.block0.meta: No such file"));
  files_.Write("emb.block2.meta", meta_);
  EXPECT_TRUE(IsRefused({{files_.folder()}}, "block2.meta has no .txt file"));
}

TEST_F(PaddleFormat, PartsGiveTheWeightsAmongEachRulesState) {
  const std::tuple<const char*, const char*, const char*> kStates[] = {
      {"naive", "", ""},
      {"adagrad", " 9", " 9"},
      {"std_adagrad", " 9", " 9 9"},
      {"adam", " 9 9 9 9", " 9 9 9 9 9 nan"},
      {"adagrad,adam", " 9", " 9 9 9 9 9 9"},
      {"shared_adam", " 9 9 9 9", " 9 9 9 9"}};
  for (const auto& [rule, a, b] : kStates) {
    const std::string lines = absl::StrCat("7 -1 0 0.1 5 1 0.5", a, " 2 3", b,
                                           "\n8 -1 0 0.1 5 1 -4", a, "\n");
    EXPECT_EQ(LoadSource(Part(rule, lines)),
              (Loaded{Format::kPaddle, {7, 8}, {0.5, 2, 3, -4, 0, 0}}));
  }
}

TEST_F(PaddleFormat, AFolderOfPartsMayHaveEmptyAndZippedOnes) {
  SourceOptions options = Part("naive", "");
  files_.WriteGzip("part-000-00001.gz", "7 0 0 0 1 0 1 2 3\n");
  files_.Write("part-001-00002", "8 0 0 0 1 0 4\n");
  files_.Write("_SUCCESS", "not a part");
  options.location.path = files_.folder();
  EXPECT_EQ(LoadSource(options),
            (Loaded{Format::kPaddle, {7, 8}, {1, 2, 3, 4, 0, 0}}));
  std::filesystem::remove(files_.Path("part-000-00001.gz"));
  EXPECT_TRUE(IsRefused(options, "has a gap: part or block 1 is missing"));
}

TEST_F(PaddleFormat, OtherAccessorsAndRulesAreNotMisread) {
  // Days, a score, shows, clicks, embed_w, its state and a slot come first.
  for (const char* line :
       {"7 0 1.5 10 2 0.1 50 9 60 0.2 0.3", "7 0 0 10 0 0.1 50 9 60 0.2 0.3",
        "7 0 0 10 2 -0.1 50 9 60 0.2 0.3",
        "7 0 1.5 10 2 0.1 50 9 2 60 0.2 0.3"})
    EXPECT_TRUE(IsRefused(Part("adagrad", line), "CtrDoubleAccessor"));
  // Another pair of rules can make as many columns.
  EXPECT_TRUE(
      IsRefused(Part("shared_adam,naive", "7 0 0 0 1 0 0.5 9 2 3 -1 9 9"),
                "does not fit --paddle-rule"));
  EXPECT_TRUE(IsRefused(Part("adam,sgd", ""), "'sgd' is no --paddle-rule"));
}

TEST_F(PaddleFormat, PartsNeedTheRightWidthAndRule) {
  SourceOptions options = Part("adagrad", "7 0 0 0 1 0 1 2 3\n");
  EXPECT_TRUE(IsRefused(options,
                        "line 1: it has 9 columns, but this --dim and "
                        "--paddle-rule make 8 or 11"));
  options.dim = 0;
  EXPECT_TRUE(IsRefused(options, "does not describe itself"));
  EXPECT_TRUE(IsRefused({options.location, 3}, "does not describe itself"));
}

}  // namespace
}  // namespace sherwood::formats
