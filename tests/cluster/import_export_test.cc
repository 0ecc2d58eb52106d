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
      "now has 2 rows.\n"
      "Read as word2vec text, below its row count and width.\n"
      "The first row has the string key 'the' and the values 1 2\n"
      "The keys were hashed as strings; 'get' finds them with --strings.\n"
      "Repeated keys: 1 row had the key of an earlier one, and the last row of "
      "each key wins.\n");
  EXPECT_TRUE(Open("t").config() ==
              (TableConfig{"t", 2, Adam{.lr = 0.5F}, Uniform{}, 7}));
  EXPECT_EQ(Rows(Open("t"), {KeyOf("the"), KeyOf("1990")}),
            (Floats{0.1F, 6, 3, 4}));

  const std::string more = files_.Write("more", "1990,7,8\n5,9,10\n");
  EXPECT_EQ(
      Json("import t " + more + " --key-type string"),
      (nlohmann::json{{"table", "t"},
                      {"created", false},
                      {"format", "csv"},
                      {"dim", 2},
                      {"key_type", "string"},
                      {"rows", 2},
                      {"skipped_rows", 0},
                      {"table_rows", 3},
                      {"reading",
                       "text with the separator ',', no header, keys in column "
                       "1, and values in columns 2:3"},
                      {"first_row", {{"key", "1990"}, {"values", {7, 8}}}},
                      {"repeated_keys", 0}}));
  EXPECT_EQ(Rows(Open("t"), {KeyOf("1990")}), (Floats{7, 8}));
}

TEST_F(ImportExport, FlagsSettleTheLayoutAndTheOutputIsPrintable) {
  const std::string import =
      "import t " + files_.Write("a", "0\t1\t2\t3\n9\t\33[2J\t0.5\t9\n");
  EXPECT_TRUE(Ends(Run(import), 2, "pass --header"));
  EXPECT_TRUE(Ends(Run(import + " --separator tabs"), 2, "one character"));
  EXPECT_TRUE(Ends(
      Run(import +
          " --separator tab --header yes --key-column 2 --value-columns 3"),
      0, "the string key '\\x1b[2J' and the values 0.5\n"));
  EXPECT_EQ(Rows(Open("t"), {KeyOf("\33[2J")}), Floats{0.5});
}

TEST_F(ImportExport, ValuesMustFitTheTablesDtype) {
  const std::string import = "import t " + files_.Write("a", "1,1\n2,70000\n");
  EXPECT_TRUE(Ends(Run(import + " --dtype float16"), 2, "line 2: "));
  EXPECT_FAILS(client_.OpenTable("t"), kNotFound, "no table");
  EXPECT_TRUE(Ends(Run("create t --dim 1 --dtype float16"), 0, ""));
  EXPECT_TRUE(Ends(Run(import), 2, "infinite as float16"));
  EXPECT_EQ(Must(Open("t").Size()), 0);
}

TEST_F(ImportExport, AnInterruptedImportLeavesNoHalfFilledNewTable) {
  std::string text, values;
  for (int i = 0; i < 1024; ++i) values += ",1";
  for (int key = 0; key < 600; ++key) absl::StrAppend(&text, key, values, "\n");
  // The signal goes once the command has a handler for it, after the check.
  const std::string script = files_.Write("interrupt", R"(
      sherwood import "$@" & pid=$!
      until kill -STOP $pid && grep -q '^SigCgt:.*[4-7c-f]...$' /proc/$pid/status
      do kill -CONT $pid || break; sleep 0.001; done
      kill -TERM $pid; kill -CONT $pid; wait $pid)");
  const std::string command =
      absl::StrCat("sh ", script, " t ", files_.Write("a", text), " --servers ",
                   cluster_.addresses());
  // An import that ends before the signal comes is tried again.
  const auto interrupt = [&](bool exists) {
    Ran ran = {0};
    for (int i = 0; i < 20 && ran.exit_code == 0; ++i) {
      client_.admin().DropTable("t").IgnoreError();
      if (exists) Must(client_.CreateTable(Counter("t", 1024)));
      ran = Shell(command);
    }
    return ran;
  };
  EXPECT_TRUE(
      Ends(interrupt(false), 1, "interrupted; the new table 't' was dropped"));
  EXPECT_FAILS(client_.OpenTable("t"), kNotFound, "no table");
  const Ran ran = interrupt(true);
  EXPECT_TRUE(Ends(ran, 1,
                   absl::StrCat("the first ", Must(Open("t").Size()),
                                " of 600 rows were written")));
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
