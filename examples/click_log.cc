#include "examples/click_log.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>
#include <span>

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

// Stops at the first error, which zlib 1.3.2 would forget at its next read.
int NextByte(gzFile file) {
  int error = Z_OK;
  gzerror(file, &error);
  return error == Z_OK ? gzgetc(file) : -1;
}

// False at the end of the file. A line ends with LF, CRLF or CR.
bool ReadLine(gzFile file, std::string& line) {
  line.clear();
  int c = 0;
  while (line.size() <= kLongestLine && (c = NextByte(file)) >= 0 &&
         c != '\n' && c != '\r')
    line += static_cast<char>(c);
  if (c == '\r') {
    if (const int next = NextByte(file); next >= 0 && next != '\n')
      gzungetc(next, file);
  }
  return c >= 0 || !line.empty();
}

// One reading of a log: with the label in its first column, or after an Id.
class Reading {
 public:
  explicit Reading(size_t label) : label_(label) {}

  // Takes the next line, unless an earlier one has failed.
  void Add(string_view line) {
    if (!status.ok()) return;
    ++lines;
    status = Parse(line);
  }

  absl::Status status;
  size_t lines = 0;
  std::vector<Impression> log;

 private:
  absl::Status Parse(string_view line) {
    absl::ConsumePrefix(&line, "\xEF\xBB\xBF");
    if (absl::StrContains(line, '\0'))
      return Malformed(
          "this is not plain text; if it is UTF-16, save it as UTF-8");
    if (line.size() > kLongestLine)
      return Malformed("the line is over ", kLongestLine, " bytes long");
    if (line.find_first_not_of(" \t,;") == string_view::npos)
      return absl::OkStatus();
    if (!started_) {
      delimiter_ = std::ranges::max({'\t', ',', ';'}, {}, [&](char c) {
        return std::ranges::count(line, c);
      });
    }
    Split(line);
    const size_t columns = label_ + 1 + kFeatures;
    const bool has_names = !started_ && HasNames();
    if (has_names &&
        cells_.size() - std::ranges::count(cells_, "") <= kFeatures) {
      titled_ |= line[0] != '#' && !absl::StartsWith(line, "sep=");
      return absl::OkStatus();
    }
    if (cells_.size() == columns + 1 && cells_.back().empty())
      cells_.pop_back();
    if (cells_.size() != columns)
      return Malformed("it has ", cells_.size(), " columns, not ", columns);
    if (std::exchange(started_, true)) return ParseCells(log.emplace_back());
    if (!has_names) {
      return titled_ ? Malformed("the text above this row is no header")
                     : ParseCells(log.emplace_back());
    }
    return absl::EqualsIgnoreCase(cells_[label_], "id") || cells_.back().empty()
               ? Malformed("the header has no label column before 39 features")
               : absl::OkStatus();
  }

  void Split(string_view line) {
    cells_.clear();
    for (string_view cell : absl::StrSplit(line, delimiter_)) {
      cell = absl::StripAsciiWhitespace(cell);
      if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"')
        cell = cell.substr(1, cell.size() - 2);
      cells_.push_back(cell);
    }
  }

  // As a title or a header has. A row with one bad cell is neither.
  bool HasNames() const {
    return std::ranges::none_of(
        std::span(cells_).first(std::min(cells_.size(), 1 + kIntegerColumns)),
        [](string_view cell) { return Integer(cell).has_value(); });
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

  const size_t label_;
  char delimiter_ = '\t';
  bool titled_ = false, started_ = false;
  std::vector<string_view> cells_;
};

}  // namespace

absl::StatusOr<std::vector<Impression>> ReadClickLog(const std::string& path) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(
      gzopen(path.c_str(), "rb"), gzclose);
  if (file == nullptr)
    return absl::NotFoundError(absl::StrCat(path, ": ", std::strerror(errno)));
  // A separator at each line's end makes as many columns as an Id does.
  Reading plain(0), with_id(1);
  for (std::string line; (plain.status.ok() || with_id.status.ok()) &&
                         ReadLine(file.get(), line);) {
    plain.Add(line);
    with_id.Add(line);
  }
  Reading& best =
      with_id.status.ok() || with_id.lines > plain.lines ? with_id : plain;
  // A damaged archive also cuts a line short, and is the better explanation.
  int error = Z_OK;
  const char* message = gzerror(file.get(), &error);
  if (error != Z_OK)
    return absl::DataLossError(absl::StrCat(message, ", at line ", best.lines));
  if (plain.status.ok() && with_id.status.ok() && !best.log.empty())
    return Malformed(path, ": the label may be in column 1 or 2; add a header");
  if (best.status.ok()) return std::move(best.log);
  const bool both =
      plain.lines == with_id.lines && plain.status != with_id.status;
  return Malformed(
      path, ", line ", best.lines, ": ", best.status.message(),
      both ? absl::StrCat("; or, with an Id first, ", with_id.status.message())
           : "");
}

}  // namespace example
