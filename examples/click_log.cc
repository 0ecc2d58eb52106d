#include "examples/click_log.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace example {
namespace {

using absl::string_view;

constexpr size_t kLongestLine = 1 << 16;

template <typename... Parts>
absl::Status Malformed(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

std::string Quoted(string_view cell) {
  return absl::StrCat("'", absl::CHexEscape(cell.substr(0, 40)), "'");
}

// Takes "1", and also "1.0", as data frames write a column that has gaps.
std::optional<double> Integer(string_view cell) {
  double value = 0;
  const bool whole = absl::SimpleAtod(cell, &value) && std::isfinite(value) &&
                     value == std::floor(value);
  return whole ? std::optional(value + 0.0) : std::nullopt;
}

// False at the end of the file. A line ends with LF, CRLF or CR.
bool ReadLine(gzFile file, std::string& line) {
  line.clear();
  int c = 0;
  while (line.size() <= kLongestLine && (c = gzgetc(file)) >= 0 && c != '\n' &&
         c != '\r')
    line += static_cast<char>(c);
  if (c == '\r') {
    if (const int next = gzgetc(file); next >= 0 && next != '\n')
      gzungetc(next, file);
  }
  return c >= 0 || !line.empty();
}

// The first line that is not blank settles the delimiter and the columns.
class LineParser {
 public:
  absl::Status Parse(string_view line, std::vector<Impression>& log) {
    absl::ConsumePrefix(&line, "\xEF\xBB\xBF");
    if (absl::StrContains(line, '\0'))
      return Malformed(
          "this is not plain text; if it is UTF-16, save it as UTF-8");
    if (line.size() > kLongestLine)
      return Malformed("the line is over ", kLongestLine, " bytes long");
    if (line.find_first_not_of(" \t,;") == string_view::npos)
      return absl::OkStatus();
    const bool first = columns_ == 0;
    if (first) {
      delimiter_ = std::ranges::max({'\t', ',', ';'}, {}, [&](char c) {
        return std::ranges::count(line, c);
      });
    }
    Split(line);
    if (first) {
      if (absl::Status status = SettleColumns(); !status.ok() || IsHeader())
        return status;
    }
    if (cells_.size() != columns_)
      return Malformed("it has ", cells_.size(),
                       " columns, and the lines before have ", columns_);
    return ParseCells(log.emplace_back());
  }

 private:
  void Split(string_view line) {
    cells_.clear();
    for (string_view cell : absl::StrSplit(line, delimiter_)) {
      cell = absl::StripAsciiWhitespace(cell);
      if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"')
        cell = cell.substr(1, cell.size() - 2);
      cells_.push_back(cell);
    }
  }

  absl::Status SettleColumns() {
    columns_ = cells_.size();
    if (columns_ != kFeatures + 1 && columns_ != kFeatures + 2) {
      return Malformed("it has ", columns_,
                       " columns, not 40 (a label, 13 integers and 26 "
                       "categories) or 41 (an Id first)");
    }
    label_ = columns_ - kFeatures - 1;
    return absl::EqualsIgnoreCase(cells_[label_], "id")
               ? Malformed("there is no label column to train on")
               : absl::OkStatus();
  }

  // A first row with one bad cell is an error, not a header.
  bool IsHeader() const {
    const auto is_name = [](string_view cell) {
      return !cell.empty() && !Integer(cell);
    };
    return std::all_of(&cells_[label_], &cells_[label_ + 1 + kIntegerColumns],
                       is_name);
  }

  absl::Status ParseCells(Impression& impression) const {
    const std::optional<double> label = Integer(cells_[label_]);
    if (label != 0 && label != 1)
      return Malformed("column ", label_ + 1,
                       " is the label, and must be 0 or 1, not ",
                       Quoted(cells_[label_]));
    impression.clicked = label == 1;
    for (size_t feature = 0; feature < kFeatures; ++feature) {
      const size_t column = label_ + 1 + feature;
      std::string name = absl::StrCat(feature, ":");
      if (feature >= kIntegerColumns || cells_[column].empty()) {
        absl::StrAppend(&name, cells_[column]);
      } else if (const std::optional<double> x = Integer(cells_[column])) {
        absl::StrAppend(&name, *x > 2 ? "ln" : "",
                        *x > 2 ? std::floor(std::log(*x) * std::log(*x)) : *x);
      } else {
        return Malformed("column ", column + 1,
                         " must be an integer or empty, not ",
                         Quoted(cells_[column]));
      }
      impression.keys[feature] = sherwood::KeyOf(name);
    }
    return absl::OkStatus();
  }

  char delimiter_ = '\t';
  size_t columns_ = 0;
  size_t label_ = 0;
  std::vector<string_view> cells_;
};

}  // namespace

absl::StatusOr<std::vector<Impression>> ReadClickLog(const std::string& path) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(
      gzopen(path.c_str(), "rb"), gzclose);
  if (file == nullptr)
    return absl::NotFoundError(absl::StrCat(path, ": ", std::strerror(errno)));
  std::vector<Impression> log;
  LineParser parser;
  absl::Status status;
  size_t number = 0;
  for (std::string line; status.ok() && ReadLine(file.get(), line); ++number)
    status = parser.Parse(line, log);
  // A damaged archive also cuts a line short, and is the better explanation.
  int error = Z_OK;
  const char* message = gzerror(file.get(), &error);
  if (error != Z_OK)
    return absl::DataLossError(absl::StrCat(message, ", at line ", number));
  if (!status.ok())
    return Malformed(path, ", line ", number, ": ", status.message());
  return log;
}

}  // namespace example
