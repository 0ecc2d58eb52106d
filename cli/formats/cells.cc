#include "cli/formats/cells.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/status.h"

namespace sherwood::formats {
namespace {

constexpr size_t kExcerptBytes = 40;

// From here on, a key that has been a double may have been rounded.
constexpr int64_t kInexactDouble = int64_t{1} << 53;

template <typename Integer>
std::optional<Integer> ParseWhole(absl::string_view text, int base = 10) {
  Integer value = 0;
  const auto [rest, error] =
      std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc() || rest != text.end()) return std::nullopt;
  return value;
}

// The length of the cell that `line` starts with. A quote that is never closed
// is an ordinary character, since vocabularies have it as a word.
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

void SplitAtBlanks(absl::string_view line, Cells& cells) {
  const auto is_blank = [](char c) { return c == ' ' || c == '\t'; };
  cells.clear();
  const char* start = line.begin();
  while ((start = std::find_if_not(start, line.end(), is_blank)) < line.end()) {
    const char* end = std::find_if(start, line.end(), is_blank);
    cells.emplace_back(start, end - start);
    start = end;
  }
}

void SplitAt(char separator, absl::string_view line, Cells& cells) {
  cells.clear();
  while (!line.empty()) {
    const size_t length = CellLength(separator, line);
    cells.push_back(absl::StripAsciiWhitespace(line.substr(0, length)));
    line.remove_prefix(std::min(length + 1, line.size()));
  }
  while (!cells.empty() && Unquoted(cells.back()).empty()) cells.pop_back();
}

absl::string_view Unquoted(absl::string_view cell) {
  const bool quoted = cell.size() >= 2 && cell[0] == '"' && cell.back() == '"';
  return quoted ? cell.substr(1, cell.size() - 2) : cell;
}

std::optional<uint64_t> ParseCount(absl::string_view text) {
  return ParseWhole<uint64_t>(text);
}

std::optional<Key> ParseIntegerKey(absl::string_view text) {
  if (absl::ConsumePrefix(&text, "0x")) return ParseWhole<Key>(text, 16);
  if (absl::ConsumeSuffix(&text, ".0")) {
    const std::optional<int64_t> key = ParseWhole<int64_t>(text);
    const bool exact = key > -kInexactDouble && key < kInexactDouble;
    return exact ? key : std::nullopt;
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
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, kExcerptBytes)),
                      text.size() > kExcerptBytes ? "...'" : "'");
}

absl::Status NotANumber(size_t index, absl::string_view cell) {
  if (cell.empty()) return Invalid("column ", index + 1, " is empty");
  return Invalid("column ", index + 1, " is ", Excerpt(cell),
                 ", which is not a number");
}

}  // namespace sherwood::formats
