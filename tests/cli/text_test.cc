#include "cli/formats/line_reader.h"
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
      {Format::kCsv, "Item_ID,1,2\n007,0.5,-2\n008,0.001,4\n"},
      {Format::kCsv, "\"k\",\"a, b\",c\n\"7\",\"0.5\",-2\n8,0.001,\"4\"\n"},
      {Format::kCsv, "7,\"0,5\",-2\n8,\"0,001\",4\n"},
      {Format::kCsv, "sep=;\n7;0.5;-2\n8;0.001;4\n"},
      {Format::kCsv, "7;0,5;-2\n8;0,001;4\n"},
      {Format::kCsv, "7|0.5|-2\n8|0.001|4\n"},
      {Format::kTsv, "7\t0.5\t-2 \n8\t0.001\t4\t\n"},
      {Format::kTsv, "my key\ta\tb\n7\t0,5\t-2\n8\t0,001\t4\n"},
      {Format::kGlove, "7 0.5 -2\n8 0.001 4\n"},
      {Format::kGlove, " 7\t0.5  -2 \n8\t0.001 4 \n"},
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
  EXPECT_TRUE(IsRefused(Text("a,NA,NA\nb,1,2\n"), "line 1: column 2 is 'NA'"));
  EXPECT_TRUE(IsRefused(Text("7,x\n8,1\n"), "line 1: column 2 is 'x'"));
}

TEST_F(TextFormats, NumbersRoundToTheNearestFloat) {
  EXPECT_EQ(LoadSource(Text("7 1e-60 1e-45 3.4028235e38 16777217\n")).rows,
            (Floats{0, 0x1p-149F, 0x1.fffffep127F, 16777216}));
}

TEST_F(TextFormats, ABadLineIsNamed) {
  const std::pair<std::string, const char*> kFiles[] = {
      {"7,1,2\r\n\r\n8,1\r\n",
       "rows, line 3: the width is 1, but the first row makes it 2"},
      {"a 1 2\nb 1 2 3\n", "line 2: the width is 3"},
      {"k,a\n7,1,2\n", "line 2: the width is 2, but the header makes it 1"},
      {"7,1,2\n8,1,nan\n", "line 2: value 2 is NaN"},
      {"7,1,2\n8,-inf,1\n", "line 2: value 1 is infinite"},
      {"7,1,2\n8,1e39,1\n", "line 2: value 1 is infinite"},
      {"7,1,2\n8,1,2x\n", "line 2: column 3 is '2x', which is not a number"},
      {"7\t\t2\n8\t1\t\n", "line 1: column 2 is empty"},
      {"7;0,5\n8;0,5\n9;1.000\n", "line 3: column 2 is '1.000'"},
      {"7,1\n,2\n", "line 2: the key is empty"},
      {"7,1\n8\n", "line 2: '8' is not a key followed by values"},
      {"7\t0.5,0.5\n", "line 1: the key '7\\t0.5' has a tab"},
      {",key,a\n0,7,0.5\n", "line 1: column 2 is headed 'key'"},
      {"3 2\na 1 2\nb 3 4\n", "the header promises 3 rows, but there are 2"},
      {"1 4097\n", "line 1: a row must have 1 to 4096 values, not 4097"},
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
                        "starts with its row count and width, not 'a 1'"));
  EXPECT_TRUE(IsRefused(Text("7,1\n", {{.keys_path = "keys.npy"}}),
                        "--keys applies to npy, not to csv"));
  EXPECT_TRUE(IsRefused(Text("7,1\n", {.paddle_rule = PaddleRule::kAdam}),
                        "--paddle-rule applies to paddle"));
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
