#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

class ImportExport : public CommandTest {
 protected:
  Table Open(const std::string& name) { return Must(client_.OpenTable(name)); }

  const Client client_ = cluster_.Connect();
  ScratchFiles files_;
};

TEST_F(ImportExport, ImportCreatesTheTableAndHashesWords) {
  const std::string words =
      files_.Write("words", "3 2\nthe 1 2\n1990 3 4\nthe 0.1 6\n");
  EXPECT_EQ(
      Run("import t " + words + " --optimizer adam --lr 0.5 --seed 7").output,
      "Imported 3 rows of dim 2 from word2vec into new table 't', which "
      "now has 2 rows.\nThe keys were hashed as strings; 'get' finds "
      "them with --strings.\n");
  EXPECT_TRUE(Open("t").config() ==
              (TableConfig{"t", 2, Adam{.lr = 0.5F}, Uniform{}, 7}));
  EXPECT_EQ(Rows(Open("t"), {KeyOf("the"), KeyOf("1990")}),
            (Floats{0.1F, 6, 3, 4}));

  const std::string more = files_.Write("more", "1990,7,8\n5,9,10\n");
  EXPECT_EQ(Json("import t " + more + " --key-type string"),
            (nlohmann::json{{"table", "t"},
                            {"created", false},
                            {"format", "csv"},
                            {"dim", 2},
                            {"key_type", "string"},
                            {"rows", 2},
                            {"skipped_rows", 0},
                            {"table_rows", 3}}));
  EXPECT_EQ(Rows(Open("t"), {KeyOf("1990")}), (Floats{7, 8}));
}

TEST_F(ImportExport, FlagsMustBeTrueOfATableThatExists) {
  const Table table = Must(client_.CreateTable({"t", 1, Adagrad{0.5F}}));
  const std::string import = "import t " + files_.Write("a", "7,1\n");
  EXPECT_TRUE(Ends(Run(import + " --lr 0.25"), 1, "not adagrad(lr=0.25"));
  EXPECT_TRUE(Ends(Run(import + " --optimizer sgd"), 1, "not sgd"));
  EXPECT_TRUE(Ends(Run(import + " --layout packed"), 1, "auto, not packed"));
  EXPECT_TRUE(Ends(Run(import + " --beta1 0.5"), 2, "not apply to adagrad"));
  EXPECT_TRUE(Ends(Run(import + " --dim 0"), 2, "--dim"));
  EXPECT_TRUE(Ends(Run("import t " + files_.Write("b", "7,1,2\n")), 1,
                   "table 't' exists, and its dim is 1, not 2"));
  EXPECT_EQ(Must(table.Size()), 0);
  EXPECT_TRUE(Ends(Run(import + " --optimizer adagrad --dim 1"), 0, "1 row"));
}

TEST_F(ImportExport, ABadLineAfterSeveralPagesChangesNothing) {
  std::string values;
  for (int i = 0; i < 1024; ++i) values += ",1";
  std::string text;
  for (int key = 0; key < 600; ++key) absl::StrAppend(&text, key, values, "\n");
  const std::string path = files_.Write("a.csv", text + "600,1\n");
  const Table table = Must(client_.CreateTable(Counter("old", 1024)));
  EXPECT_TRUE(Ends(Run("import old " + path), 2, path + ", line 601: "));
  EXPECT_TRUE(Ends(Run("import new " + path), 2, path + ", line 601: "));
  EXPECT_EQ(Must(table.Size()), 0);
  EXPECT_FAILS(client_.OpenTable("new"), kNotFound, "no table");
}

TEST_F(ImportExport, ATableComesBackAsItWas) {
  constexpr uint32_t kDim = 512;  // So that it takes more than one page.
  std::mt19937_64 random(1);
  const Keys keys = Range(1100, UINT64_MAX - 500);
  const Floats rows = RandomFloats(random, keys.size() * kDim);
  Must(Must(client_.CreateTable(Counter("t", kDim))).Assign(keys, rows));
  for (const std::string name : {"a.npy", "b.vec.gz"}) {
    const std::string path = files_.Path(name);
    EXPECT_TRUE(Ends(Run("export t " + path), 0, "1,100 rows of dim 512"));
    EXPECT_EQ(Json(absl::StrCat("import ", name, " ", path))["rows"], 1100);
    EXPECT_EQ(Rows(Open(name), keys), rows);
  }
  EXPECT_THAT(files_.Names(),
              testing::ElementsAre("a.keys.npy", "a.npy", "b.vec.gz"));
}

TEST_F(ImportExport, FlagsNameTheFormatAndTheKeys) {
  Must(AddOne(Must(client_.CreateTable(Counter("t"))), {7}));
  const std::string values = files_.Path("values"), ids = files_.Path("ids");
  EXPECT_EQ(Json("export t " + values + " --format npy --keys " + ids),
            (nlohmann::json{{"table", "t"},
                            {"format", "npy"},
                            {"dim", 1},
                            {"rows", 1},
                            {"files", {values, ids}}}));
  EXPECT_TRUE(Ends(Run("import u " + values + " --keys " + ids), 0, "npy"));
  EXPECT_EQ(Rows(Open("u"), {7}), Floats{1});

  files_.WriteGzip("part-000-00000.gz", "7 0 0 0 1 0 0.5 9 2 9\n");
  EXPECT_TRUE(Ends(
      Run("import p " + files_.folder() + " --dim 2 --paddle-rule adagrad"), 0,
      "from paddle"));
  EXPECT_EQ(Rows(Open("p"), {7}), (Floats{0.5, 2}));
}

TEST_F(ImportExport, AFailedExportLeavesTheOldFile) {
  Must(AddOne(Must(client_.CreateTable(Counter("t"))), Range(5000)));
  const std::string path = files_.Write("a.csv", "old");
  EXPECT_TRUE(Ends(Run("export u " + path), 4, "there is no table 'u'"));
  EXPECT_TRUE(
      Ends(Run("export t " + path + " --format paddle"), 2, "--format"));
  // A limit on the size of files stands in for a full disk.
  EXPECT_TRUE(
      Ends(Shell("sh -c \"trap '' XFSZ; ulimit -f 8; sherwood export t " +
                 path + " --servers " + cluster_.addresses() + "\""),
           1, "cannot write " + path + ": File too large"));
  cluster_.server(1).Stop(SIGKILL);
  EXPECT_TRUE(Ends(Run("export t " + path + " --timeout 0.5"), 3,
                   cluster_.server(1).address()));
  EXPECT_EQ(files_.Read("a.csv"), "old");
  EXPECT_THAT(files_.Names(), testing::ElementsAre("a.csv"));
}

TEST_F(ImportExport, ATerminalShowsProgress) {
  const Ran ran =
      Shell("script -qec 'sherwood import t " + files_.Write("a", "7,1\n") +
            " --servers " + cluster_.addresses() + "' /dev/null </dev/null");
  EXPECT_TRUE(Ends(ran, 0, "Checking ["));
  EXPECT_TRUE(Ends(ran, 0, "Loading ["));
}

}  // namespace
}  // namespace sherwood
