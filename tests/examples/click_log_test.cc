#include "examples/click_log.h"

#include <unistd.h>
#include <zlib.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "examples/report.h"
#include "tests/support/status_matchers.h"

namespace example {
namespace {

using sherwood::Fails;
using sherwood::Must;

std::string Line(const std::string& label, const std::string& first_integer,
                 const std::string& prefix = "") {
  std::string line = prefix + label + "\t" + first_integer + "\t\t-1";
  for (int i = 3; i < 13; ++i) line += "\t" + std::to_string(i * 100);
  for (int i = 0; i < 25; ++i) line += "\t00e" + std::to_string(i);
  return line + "\t\n";
}

std::string Header(const std::string& prefix) {
  std::string header = prefix + "label";
  for (size_t i = 0; i < kFeatures; ++i)
    absl::StrAppend(&header, i < 13 ? "\tI" : "\tC", i);
  return header + "\n";
}

absl::StatusOr<std::vector<Impression>> Read(const std::string& text,
                                             bool gzip = false,
                                             size_t bytes_lost = 0) {
  const std::string path =
      absl::StrCat(testing::TempDir(), "clicks-", getpid());
  gzFile file = gzopen(path.c_str(), gzip ? "wb" : "wbT");
  gzwrite(file, text.data(), static_cast<unsigned>(text.size()));
  gzclose(file);
  std::filesystem::resize_file(path,
                               std::filesystem::file_size(path) - bytes_lost);
  auto log = ReadClickLog(path);
  std::filesystem::remove(path);
  return log;
}

TEST(ClickLog, ReadsTheSameInEveryForm) {
  const std::string plain = Line("0", "1") + Line("1", "20");
  const std::vector<Impression> expected = Must(Read(plain));
  ASSERT_EQ(expected.size(), 2);
  EXPECT_TRUE(!expected[0].clicked && expected[1].clicked);
  EXPECT_EQ(expected[0].keys[0], sherwood::KeyOf("0:1"));
  EXPECT_EQ(expected[1].keys[0], sherwood::KeyOf("0:ln8"));
  EXPECT_EQ(expected[1].keys[13], sherwood::KeyOf("13:00e0"));

  const auto with = [&](const char* from, const char* to) {
    return absl::StrReplaceAll(plain, {{from, to}});
  };
  for (const std::string& text :
       {with("\t", ","), with("\t", ";"), with("\n", "\r\n"), with("\n", "\r"),
        with("\n", "\n\n"), with("00e1\t", "\"00e1\"\t"),
        "\xEF\xBB\xBF" + plain, Header("") + plain, with("\n", "\t\n"),
        "# Of May\n" + plain, "Clicks\t\t\n\n" + Header("") + plain,
        absl::StrReplaceAll(Header("") + plain, {{"\n", "\t\n"}}),
        absl::StrReplaceAll(Line("0", "1", "7\t") + Line("1", "20", "8\t"),
                            {{"\n", "\t\n"}}),
        plain.substr(0, plain.size() - 1),
        Line("0.0", "1.0") + Line("1.0", "20.0"),
        Line("0", "1", "7\t") + Line("1", "20", "8\t"),
        Header("Id\t") + Line("0", "1", "7\t") + Line("1", "20", "8\t")}) {
    for (const bool gzip : {false, true}) {
      const std::vector<Impression> log = Must(Read(text, gzip));
      ASSERT_EQ(log.size(), 2) << text;
      for (int i = 0; i < 2; ++i)
        EXPECT_TRUE(log[i].clicked == expected[i].clicked &&
                    log[i].keys == expected[i].keys)
            << text;
    }
  }
}

TEST(ClickLog, ABadLineIsNamed) {
  const std::string good = Line("0", "1");
  EXPECT_FAILS(Read(good + "\n" + Line("2", "1")), kInvalidArgument,
               "line 3: column 1 is the label");
  EXPECT_FAILS(Read(Line("x", "1")), kInvalidArgument,
               "line 1: column 1 is the label");
  EXPECT_FAILS(Read(good + Line("1", "1.5")), kInvalidArgument,
               "line 2: column 2 must be an integer or empty, not '1.5'");
  EXPECT_FAILS(Read(good + "1\t2\n"), kInvalidArgument,
               "line 2: it has 2 columns");
  EXPECT_FAILS(Read("1,2\n"), kInvalidArgument,
               "line 1: it has 2 columns, not 40");
  EXPECT_FAILS(Read(absl::StrReplaceAll(Header(""), {{"label", "Id"}})),
               kInvalidArgument, "no label column");
  EXPECT_FAILS(Read("x\n" + good), kInvalidArgument, "is no header");
  EXPECT_FAILS(Read("0\t1" + std::string(39, '\t')), kInvalidArgument,
               "the label may be in column 1 or 2");
  EXPECT_FAILS(Read(good + good, true, 12), kDataLoss, "unexpected end");
  EXPECT_FAILS(ReadClickLog("/no/such/file"), kNotFound, "/no/such/file");
}

TEST(Scores, MatchValuesWorkedOutByHand) {
  EXPECT_DOUBLE_EQ(
      Auc({{3, true}, {1, false}, {2, true}, {2, false}, {0, true}}), 3.5 / 6);
  EXPECT_NEAR(LogLoss({{0, true}, {std::log(3.F), false}}),
              (std::log(2) + std::log(4)) / 2, 1e-7);
}

}  // namespace
}  // namespace example
