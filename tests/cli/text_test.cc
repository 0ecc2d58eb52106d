#include <bit>

#include "cli/formats/repeats.h"
#include "tests/cli/format_test.h"

namespace sherwood::formats {
namespace {

class TextFormats : public FormatTest {
 protected:
  SourceOptions Text(const std::string& text, SourceOptions options = {}) {
    options.location.path = files_.Write("rows", text);
    return options;
  }
};

TEST_F(TextFormats, OrdinaryVariationsLoadTheSame) {
  const std::pair<Format, const char*> kFiles[] = {
      {Format::kCsv, "7,0.5,-2\n8,0.001,4\n"},
      {Format::kCsv, "7,0.5,-2\r\n8,0.001,4"},
      {Format::kCsv, "7,0.5,-2\r8,0.001,4\r"},
      {Format::kCsv, "\xEF\xBB\xBF\n \n7, .5 ,-2., \n\n,,\n8,1E-3,+4,\n\n"},
      {Format::kCsv, "key,a,b\n7,0.5,-2\n0x8,0.001,4\n"},
      {Format::kCsv, "# Made today\nkey,a,b\n7.0,0.5,-2\n8.0,0.001,4\n"},
      {Format::kCsv, ",0,1\n7,0.5,-2\n8,0.001,4\n"},
      {Format::kCsv, "Item_ID,1,2\n7,0.5,-2\n8,0.001,4\n"},
      {Format::kCsv, "\"k\",\"a, b\",c\n\"7\",\"0.5\",-2\n8,0.001,\"4\"\n"},
      {Format::kCsv, "7,\"0,5\",-2\n8,\"0,001\",4\n"},
      {Format::kCsv, "sep=;\n7;0.5;-2\n8;0.001;4\n"},
      {Format::kCsv, "7;0,5;-2\n8;0,001;4\n"},
      {Format::kCsv, "movieId,0,1\n7,0.5,-2\n8,0.001,4\n"},
      {Format::kCsv, "sku,0,1\n7,0.5,-2\n8,0.001,4\n"},
      {Format::kCsv,
       "Items,,\n,,\nOf May,all\nid,x,y,\n7,0.5,-2,\n8,0.001,4,\n"},
      {Format::kCsv, "\"x\",\"y\"\n\"7\",0.5,-2\n\"8\",0.001,4\n"},
      {Format::kCsv, "id,0,1\n7,0.5,-2\n\xEF\xBB\xBFid,0,1\n8,0.001,4\n"},
      {Format::kCsv, "# id,v0,v1\n7,0.5,-2\n8,0.001,4\n"},
      {Format::kCsv, "id,embedding\n7,\"[0.5, -2]\"\n8,\"[0.001, 4]\"\n"},
      {Format::kCsv, "id,embedding\n7,[ 0.5 -2. ]\n8,[0.001 4]\n"},
      {Format::kCsv, "id,embedding\n7,0.5 -2\n8,0.001 4\n"},
      {Format::kCsv, "7,\"{0.5,-2}\"\n8,\"{0.001,4}\"\n"},
      {Format::kTsv, "7\t0.5,-2\n8\t0.001,4\n"},
      {Format::kGlove, " 7\t0.5  -2 \n8\t0.001 4 \n"},
      {Format::kGlove,
       "7.000e+00 5.000e-01 -2.000e+00\n8.000e+00 1.000e-03 4.000e+00\n"},
      {Format::kGlove,
       "# Made on 3 May\n# id v0 v1\n7.000000 0.5 -2\n8.000000 0.001 4\n"},
      {Format::kGlove,
       "The vectors of all items\nid x y\n7 0.5 -2\n8 0.001 4\n"},
      {Format::kWord2vec, "3 2\n</s> 9 9\n7 0.5 -2\n8 0.001 4\n"},
      {Format::kCsv, "7|0.5|-2\n8|0.001|4\n"},
      {Format::kTsv, "7\t0.5\t-2 \n8\t0.001\t4\t\n"},
      {Format::kTsv, "my key\ta\tb\n7\t0,5\t-2\n8\t0,001\t4\n"},
      {Format::kGlove, "7 0.5 -2\n8 0.001 4\n"},
      {Format::kWord2vec, "2 2\n7 0.5 -2 \n8 0.001 4 \n"},
      {Format::kWord2vec, "\xEF\xBB\xBF\n2 2 \r\n7\t0.5\t-2\r\n8 0.001 4"}};
  for (const auto& [format, text] : kFiles) {
    SCOPED_TRACE(text);
    const Loaded expected = {format, {7, 8}, {0.5, -2, 0.001F, 4}};
    EXPECT_EQ(LoadSource(Text(text)), expected);
    EXPECT_EQ(LoadSource(Text(text, {{.format = format}})), expected);
    EXPECT_EQ(LoadSource({{files_.WriteGzip("zipped", text)}}), expected);
  }
}

TEST_F(TextFormats, TwoReadingsAreRefusedUntilAFlagSettlesThem) {
  const std::tuple<const char*, const char*, SourceOptions> kFiles[] = {
      {"7,0.5 -2\n8,1 4\n",
       "'7,0.5' with --separator space",
       {.separator = ','}},
      {"7 0.5,-2\n8 1,4.0\n",
       "'7 0.5' with --separator ','",
       {.separator = ' '}},
      {"7|0.5,-2\n8|1,4\n", "--separator '|'", {.separator = '|'}},
      {"7:0.5 -2\n8:1 4\n", "--separator ':'", {.separator = ':'}},
      {"7;0.5,-2\n8;1,4\n", "--separator ';'", {.separator = ';'}},
      {"0,1,2\n7.0,0.5,-2\n8.0,1,4\n", "--header yes or no", {.header = true}},
      {"id,2023,2024\n7,0.5,-2\n8,1,4\n",
       "--header yes or no",
       {.header = true}},
      {",userId,f0,f1\n0,7,0.5,-2\n1,8,1,4\n",
       "'userId'; pass --key-column",
       {.key_column = "userId"}},
      {",sku,0,1\n0,7,0.5,-2\n1,8,1,4\n",
       "'sku'; pass --key-column",
       {.key_column = "sku"}},
      {"0,1,id\n0.5,-2,7\n1,4,8\n", "headed 'id'", {.key_column = "id"}},
      {",0,1,2\n5,7.0,0.5,-2\n3,8.0,1,4\n",
       "may be row numbers",
       {.key_column = "2"}},
      {"v0,v1,key\n0.5,-2,7\n1,4,8\n", "headed 'key'", {.key_column = "key"}},
      {"n,item_id,x,y\n0,7,0.5,-2\n1,8,1,4\n",
       "headed 'item_id'",
       {.key_column = "2", .value_columns = "x:y"}},
      {"key,count,age,v0,v1\n7,9,9,0.5,-2\n8,9,9,1,4\n",
       "headed 'count'",
       {.value_columns = "v0:v1"}},
      {"key,v0,v1,state_0\n7,0.5,-2,9\n8,1,4,9\n",
       "headed 'state_0'",
       {.value_columns = "2:3"}},
      {"# id freq v0 v1\n7 9 0.5 -2\n8 9 1 4\n",
       "headed 'freq'",
       {.value_columns = "v0:v1"}},
      {"id,f0,f1,Remarks\n7,0.5,-2,good\n8,1,4,\n",
       "--value-columns",
       {.value_columns = "f0:f1"}},
      {"id,label,vector\n7,1,0.5 -2\n8,0,1 4\n",
       "headed 'label'",
       {.value_columns = "vector"}},
      {"0,7,0.5,-2\n1,8,1,4\n",
       "column 2 has only whole numbers",
       {.key_column = "2", .value_columns = "3:4"}},
      {"user,x,y,clicks\n7,0.5,-2,97\n8,1,4,0\n",
       "column 4 has only whole numbers",
       {.value_columns = "x:y"}},
      {"007,0.5,-2\n008,1,4\n",
       "'007' loses its zeros with",
       {.key_type = KeyType::kInteger}}};
  for (const auto& [text, message, options] : kFiles) {
    SCOPED_TRACE(text);
    EXPECT_TRUE(IsRefused(Text(text), message));
    const Loaded loaded = LoadSource(Text(text, options));
    EXPECT_EQ(loaded.keys, (Keys{7, 8}));
    EXPECT_EQ(loaded.rows, (Floats{0.5, -2, 1, 4}));
  }
  EXPECT_EQ(LoadSource(Text("0,1,2\n7,3,4\n", {.header = false})).keys,
            (Keys{0, 7}));
  EXPECT_TRUE(IsRefused(Text("7\t1,5\n"), "pass --dim 1 or 2"));
  EXPECT_EQ(LoadSource(Text("7\t1,5\n", {.dim = 1})).rows, Floats{1.5});
  EXPECT_EQ(LoadSource(Text("7\t1,5\n", {.dim = 2})).rows, (Floats{1, 5}));
}

TEST_F(TextFormats, AFileWithNoKeyColumnCanHaveItsRowsNumbered) {
  EXPECT_TRUE(IsRefused(Text("0.5\t1\n0.25\t-2\n"), "no key column"));
  EXPECT_TRUE(IsRefused(Text("0,5;1,5;0,3\n0,25;-2;0,4\n"), "no key column"));
  EXPECT_EQ(LoadSource(Text("0.5\t1\n0.25\t-2\n", {.key_column = "none"})),
            (Loaded{Format::kTsv, {0, 1}, {0.5, 1, 0.25, -2}}));
}

TEST_F(TextFormats, WholeNumbersThatAreNoIdsOrCountsAreWeights) {
  for (const char* text :
       {"7,0,0.5\n8,0,1\n", "7,2,3\n8,4,5\n", "7,2.0,0.5\n8,4.0,1.0\n",
        "key,v0,v1\n7,2,0.5\n8,4,1\n"})
    EXPECT_EQ(LoadSource(Text(text)).rows.size(), 4) << text;
}

TEST_F(TextFormats, ARowThatEqualsTheHeaderIsNotDropped) {
  EXPECT_TRUE(IsRefused(Text("0,1,2\n0,1,2\n", {.header = true}),
                        "line 2: this may be the header again"));
}

TEST_F(TextFormats, PaddedKeysAreNeverMergedSilently) {
  const std::string text = "sku,a\n\"007\",1\n\"7\",2\n";
  EXPECT_TRUE(IsRefused(Text(text), "line 2: the key '007'"));
  EXPECT_EQ(LoadSource(Text(text, {.key_type = KeyType::kString})).keys,
            (Keys{KeyOf("007"), KeyOf("7")}));
  EXPECT_EQ(Must(CheckSource(Text(text, {.key_type = KeyType::kInteger})))
                .repeated_keys,
            1);
}

TEST_F(TextFormats, BinaryWord2vecLoadsWithOrWithoutLineEnds) {
  const Floats rows = {0.125, -1.5, std::bit_cast<float>(0x3e0a200dU), 2.75};
  const std::string bytes(reinterpret_cast<const char*>(rows.data()), 16);
  for (const char* end : {"\n", ""}) {
    const std::string file = absl::StrCat("2 2\napple ", bytes.substr(0, 8),
                                          end, "pear ", bytes.substr(8), end);
    EXPECT_EQ(
        LoadSource(Text(file)),
        (Loaded{Format::kWord2vec, {KeyOf("apple"), KeyOf("pear")}, rows}));
    EXPECT_TRUE(IsRefused(Text(file.substr(0, file.size() - 2)),
                          "row 2: the file is cut short"));
    EXPECT_TRUE(IsRefused(Text(file + "plum"), "more data follows"));
  }
}

TEST_F(TextFormats, AFormatThatIsNotReadIsNamed) {
  using namespace std::string_literals;
  const std::pair<std::string, const char*> kFiles[] = {
      {"PAR1\x15\4", "pip install 'sherwood[parquet]'"},
      {"@\0\0\0\0\0\0\0{\"w\":{\"data_offsets\":"s, "'sherwood[safetensors]'"},
      {"PK\3\4 table/data.pkl", "'sherwood[torch]'"},
      {"PK\3\4 xl/workbook.xml", ".xlsx"},
      {"PK\3\4 arr_0.npy", ".npz"},
      {"PK\3\4 a.csv", "a zip archive"},
      {"\x89HDF\r\n", "HDF5"},
      {"\x80\4\x95", "a pickle"},
      {"{\"a\": [1, 2]}", "JSON"}};
  for (const auto& [head, name] : kFiles)
    EXPECT_TRUE(IsRefused(Text(head), name));
}

TEST_F(TextFormats, ValuesMustFitTheDtype) {
  EXPECT_EQ(LoadSource(Text("7,65519\n", {.dtype = Dtype::kFloat16})).rows,
            Floats{65519});
  EXPECT_TRUE(IsRefused(Text("7,-65520\n", {.dtype = Dtype::kFloat16}),
                        "infinite as float16"));
  EXPECT_TRUE(IsRefused(Text("7,3.4e38\n", {.dtype = Dtype::kBfloat16}),
                        "infinite as bfloat16"));
}

TEST(RepeatCounter, IsExactWhenKeysMoveToDisk) {
  RepeatCounter counter;
  std::set<Key> distinct;
  std::mt19937_64 random(1);
  constexpr size_t kKeys = 300'000;
  for (size_t i = 0; i < kKeys; ++i) {
    const Key key = i % 2 == 0 ? 7 : random() % 100'000;  // One pile gets half.
    distinct.insert(key);
    Must(counter.Add(key));
  }
  EXPECT_EQ(Must(std::move(counter).Count()), kKeys - distinct.size());
}

TEST_F(TextFormats, WordsAreTheirBytes) {
  EXPECT_EQ(LoadSource(Text(", 1\n\" 2\n1990 3\n\xE9t\xE9 4\n. . . 5\n# 6\n")),
            (Loaded{Format::kGlove,
                    {KeyOf(","), KeyOf("\""), KeyOf("1990"), KeyOf("\xE9t\xE9"),
                     KeyOf(". . ."), KeyOf("#")},
                    {1, 2, 3, 4, 5, 6}}));
  EXPECT_EQ(LoadSource(Text("a b,1\n\"c,\"\"d\"\"\",2\n\" e\",3\n\",4\n")).keys,
            (Keys{KeyOf("a b"), KeyOf("c,\"d\""), KeyOf(" e"), KeyOf("\"")}));
}

TEST_F(TextFormats, TheWholeFileDecidesWhatKeysAre) {
  EXPECT_EQ(LoadSource(Text("-1,1\n18446744073709551614,2\n")).keys,
            (Keys{UINT64_MAX, UINT64_MAX - 1}));
  EXPECT_EQ(LoadSource(Text("7,1\na,2\n")).keys,
            (Keys{KeyOf("7"), KeyOf("a")}));
  EXPECT_TRUE(IsRefused(Text("7,1\na,2\n", {.key_type = KeyType::kInteger}),
                        "line 2: the key 'a' is not a 64-bit integer"));

  for (const char* key :
       {"9x", "1.2E+15", "9007199254740992.0", "18446744073709551616"}) {
    const std::string text = absl::StrCat("7,1\n8,2\n", key, ",3\n");
    EXPECT_TRUE(IsRefused(Text(text), absl::StrCat("line 3: the key '", key)));
    EXPECT_EQ(LoadSource(Text(text, {.key_type = KeyType::kString})).keys,
              (Keys{KeyOf("7"), KeyOf("8"), KeyOf(key)}));
  }
  EXPECT_TRUE(IsRefused(Text("0.5\t1\n0.25\t2\n"), "--key-type string"));
}

TEST_F(TextFormats, AFirstRowIsNotTakenForAHeader) {
  EXPECT_EQ(LoadSource(Text("apple,0,1\npear,1,0\n")).keys.size(), 2);
  EXPECT_EQ(LoadSource(Text("word 1 2\npear 3 4\n")).keys.size(), 2);
  EXPECT_EQ(LoadSource(Text("7 3\n8 4\n")).keys, (Keys{7, 8}));
  EXPECT_EQ(LoadSource(Text("7 1\n8 4\n", {{.format = Format::kGlove}})).keys,
            (Keys{7, 8}));
  EXPECT_EQ(LoadSource(Text("a;0,5;1,5\nb;2;3\n")).rows,
            (Floats{0.5, 1.5, 2, 3}));
  EXPECT_EQ(LoadSource(Text("a\t[1, 2]\nb\t[3, 4]\n")).rows,
            (Floats{1, 2, 3, 4}));
  EXPECT_TRUE(IsRefused(Text("a,0.5x\nb,1\n"), "line 1: column 2 is '0.5x'"));
  EXPECT_TRUE(IsRefused(Text("a,NA,NA\nb,1,2\n"), "line 1: column 2 is 'NA'"));
  EXPECT_TRUE(IsRefused(Text("7,x\n8,1\n"), "line 1: column 2 is 'x'"));
}

TEST_F(TextFormats, NumbersRoundToTheNearestFloat) {
  EXPECT_EQ(LoadSource(Text("7 1e-60 1e-45 3.4028235e38 16777217\n")).rows,
            (Floats{0, 0x1p-149F, 0x1.fffffep127F, 16777216}));
}

TEST_F(TextFormats, ABadLineIsNamed) {
  const std::pair<std::string, const char*> kFiles[] = {
      {"7,1,2\r\n\r\n8,1\r\n", "rows, line 3: column 3 is empty"},
      {"a 1 2\nb 1 2 3\n",
       "line 2: 'b 1 2 3' is not a row of 3 columns: it has 4"},
      {"k,a\n7,1,2,3\n", "line 1: column 2 is 'a'"},
      {"id,a\n\"500,000\",1\n", "'500,000' is not a 64-bit integer, and most"},
      {"id,a\n1.23457E+11,1\n",
       "line 2: the key '1.23457E+11' has lost digits"},
      {"id,e\n7,\"[0.5 1.5\n 2.5]\"\n", "a cell spans lines"},
      {"k,a\n7,1\n8,1,2\n", "line 3: '8,1,2' is not a row of 2 columns"},
      {"7\t1,2,3\n8\t1,2\n",
       "line 2: the width is 2, but the first row makes it 3"},
      {"2 2\nthe 1 2\n  3 4\n", "or its key is blank"},
      {"2 2\nthe 1 2\narea 51 3 4\n", "or its key has a space"},
      {"id,a,b\nx,NA,n/a\ny,1,2\n", "line 2: column 2 is 'NA'"},
      {"7,1,2\n8,1,nan\n", "line 2: value 2 is NaN"},
      {"7,1,2\n8,-inf,1\n", "line 2: value 1 is infinite"},
      {"7,1,2\n8,1e39,1\n", "line 2: value 1 is infinite"},
      {"7,1,2\n8,1,2x\n", "line 2: column 3 is '2x', which is not a number"},
      {"7\t\t2\n8\t1\t\n", "line 1: column 2 is empty"},
      {"7;0,5;1\n8;0,5;1\n9;1.000;1\n", "line 3: column 2 is '1.000'"},
      {"7,1\n,2\n", "line 2: the key is empty"},
      {"7,1\n8\n", "line 2: '8' is not a row of 2 columns"},
      {"3 2\na 1 2\nb 3 4\n", "the header promises 3 rows, but there are 2"},
      {"1 4097\n", "a row must have 1 to 4096 values, not 4097"},
      {{"\xFF\xFEk\0,\0", 6}, "line 1: this is not plain text"},
      {"7,1\n" + std::string(kMaxLineBytes + 1, '1'),
       "line 2: the line is over"},
      {"\n", "has no rows"}};
  for (const auto& [text, message] : kFiles)
    EXPECT_TRUE(IsRefused(Text(text), message));
}

TEST_F(TextFormats, OptionsThatDoNotFitAreRefused) {
  EXPECT_TRUE(IsRefused(Text("7,1\n", {.dim = 2}), "but --dim makes it 2"));
  EXPECT_TRUE(IsRefused(Text("a 1\n", {{.format = Format::kWord2vec}}),
                        "starts with its row count and width"));
  EXPECT_TRUE(IsRefused(Text("7,1\n", {{.keys_path = "keys.npy"}}),
                        "--keys applies to npy, not to csv"));
  EXPECT_TRUE(IsRefused(Text("7,1\n", {.paddle_rule = "adam"}),
                        "--paddle-rule applies to paddle"));
  EXPECT_TRUE(IsRefused(Text("1 1\na 1\n", {.key_column = "2"}),
                        "word2vec has no separator"));
  EXPECT_TRUE(IsRefused(Text("7,1\n", {.key_column = "id"}),
                        "there is no column 'id'"));
  EXPECT_TRUE(IsRefused(Text("7,1\n", {.value_columns = "0:2"}),
                        "there is no column '0'"));
  EXPECT_TRUE(
      IsRefused(Text("7,1\n", {.value_columns = "1:2"}), "without the key's"));
  EXPECT_TRUE(IsRefused(
      Text("7,1\n", {.location = {.format = Format::kTsv}, .separator = ','}),
      "does not fit --format"));
  EXPECT_TRUE(IsRefused({{files_.Path("none")}}, "No such file"));
  EXPECT_TRUE(IsRefused({{"/dev/null"}}, "not a regular file"));
}

TEST_F(TextFormats, DamagedGzipIsNeverTakenForAShorterFile) {
  files_.WriteGzip("whole", "7,1\n8,2\n9,3.25\n");
  std::string zipped = files_.Read("whole");
  for (size_t size = 2; size < zipped.size(); ++size)
    EXPECT_TRUE(IsRefused(Text(zipped.substr(0, size)), "is cut short"));
  zipped[zipped.size() - 5] ^= 1;  // In the checksum.
  EXPECT_TRUE(IsRefused(Text(zipped), "the gzip data is damaged"));
}

TEST_F(TextFormats, LinesAreCountedAcrossBuffers) {
  // With lines of five bytes, some buffer ends at every place in a line.
  std::string text;
  for (int i = 0; i < 70'000; ++i) text += "7,1\r\n";
  EXPECT_TRUE(IsRefused(Text(text + "7,x"), "line 70001: column 2"));
}

TEST_F(TextFormats, LoadingStopsWithItsVisitorsFailure) {
  std::string line = "7";
  for (int i = 0; i < 4096; ++i) line += ",1";
  std::string text;
  for (int i = 0; i < 130; ++i) text += line + "\n";  // Two pages.
  const Source source = Must(Source::Open(Text(text)));
  int pages = 0;
  const auto fail = [&](auto, auto) {
    ++pages;
    return absl::DeadlineExceededError("no server");
  };
  EXPECT_EQ(source.Load(Must(source.Check()), fail),
            absl::DeadlineExceededError("no server"));
  EXPECT_EQ(pages, 1);
}

TEST_F(TextFormats, AFileThatChangesAfterItsCheckIsReported) {
  const Source source = Must(Source::Open(Text("7,1\n8,2\n")));
  const Contents contents = Must(source.Check());
  Text("7,1\n");
  EXPECT_FAILS(
      source.Load(contents, [](auto, auto) { return absl::OkStatus(); }),
      kAborted, "it has 1 rows, and had 2");
}

}  // namespace
}  // namespace sherwood::formats
