#include "cli/formats/cells.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace sherwood::formats {
namespace {

template <typename Integer>
std::optional<Integer> ParseWhole(absl::string_view text, int base = 10) {
  Integer value = 0;
  const auto [rest, error] =
      std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc() || rest != text.end()) return std::nullopt;
  return value;
}

// Returns the length of the cell that `line` starts with. A quote that is never
// closed is an ordinary character, since vocabularies have it as a word.
size_t CellLength(char separator, absl::string_view line) {
  size_t from = 0;
  while (from < line.size() && line[from] == ' ') ++from;
  // A doubled quote closes one quoted stretch and opens the next.
  while (from < line.size() && line[from] == '"') {
    const size_t closing = line.find('"', from + 1);
    if (closing == absl::string_view::npos) break;
    from = closing + 1;
  }
  return std::find(line.begin() + from, line.end(), separator) - line.begin();
}

}  // namespace

Cells Split(char separator, absl::string_view line) {
  if (separator == ' ' && !absl::StrContains(line, '\t'))  // The faster way.
    return absl::StrSplit(line, ' ', absl::SkipEmpty());
  if (separator == ' ')
    return absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  Cells cells;
  while (!line.empty()) {
    const size_t length = CellLength(separator, line);
    cells.push_back(absl::StripAsciiWhitespace(line.substr(0, length)));
    line.remove_prefix(std::min(length + 1, line.size()));
  }
  while (!cells.empty() && Unquoted(cells.back()).empty()) cells.pop_back();
  return cells;
}

absl::string_view Unquoted(absl::string_view cell) {
  const bool quoted = cell.size() >= 2 && cell[0] == '"' && cell.back() == '"';
  return quoted ? cell.substr(1, cell.size() - 2) : cell;
}

Cells SplitList(absl::string_view cell) {
  if (cell.size() > 1 && ((cell[0] == '[' && cell.back() == ']') ||
                          (cell[0] == '{' && cell.back() == '}')))
    cell = cell.substr(1, cell.size() - 2);
  return Split(absl::StrContains(cell, ',') ? ',' : ' ', cell);
}

std::optional<uint64_t> ParseCount(absl::string_view text) {
  return ParseWhole<uint64_t>(text);
}

std::optional<Key> ParseIntegerKey(absl::string_view text) {
  if (absl::ConsumePrefix(&text, "0x")) return ParseWhole<Key>(text, 16);
  if (const size_t point = text.find('.'); point != text.npos) {
    const size_t e = std::min(text.find_first_of("eE"), text.size());
    double value = 0;
    if (!absl::SimpleAtod(text, &value) || value != std::floor(value) ||
        std::abs(value) >= 0x1p53)  // From here on, doubles skip integers.
      return std::nullopt;
    // A spreadsheet's 1.23457E+11 stands for any of a million keys.
    int exponent = 0;
    if (e < text.size() && (!absl::SimpleAtoi(text.substr(e + 1), &exponent) ||
                            std::cmp_greater_equal(exponent, e - point)))
      return std::nullopt;
    return static_cast<int64_t>(value);
  }
  if (absl::StartsWith(text, "-")) return ParseWhole<int64_t>(text);
  return ParseWhole<Key>(absl::StripPrefix(text, "+"));
}

std::optional<float> ParseFloat(absl::string_view text) {
  float value = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && rest == text.end()) return value;
  // Slower, but it takes a plus sign, and rounds what is out of range to zero
  // or infinity.
  return absl::SimpleAtof(text, &value) ? std::optional(value) : std::nullopt;
}

std::string Excerpt(absl::string_view text) {
  constexpr size_t kExcerptBytes = 40;
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, kExcerptBytes)),
                      text.size() > kExcerptBytes ? "...'" : "'");
}

bool Matches(absl::string_view text, const char* pattern) {
  // Patterns take quadratic time.
  const std::string start(text.substr(0, 256));
  return fnmatch(pattern, start.c_str(), FNM_EXTMATCH) == 0;
}

}  // namespace sherwood::formats
