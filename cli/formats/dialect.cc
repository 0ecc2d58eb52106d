#include "cli/formats/dialect.h"

#include <algorithm>
#include <compare>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace sherwood::formats {
namespace {

// Of those that fit equally well, the first wins: "7;0,5" could be split at its
// comma, and "7, 0.5" at its space.
constexpr Dialect kDialects[] = {
    {Format::kTsv, '\t', '.'}, {Format::kTsv, '\t', ','},
    {Format::kCsv, ';', '.'},  {Format::kCsv, ';', ','},
    {Format::kCsv, ',', '.'},  {Format::kCsv, ',', ','},
    {Format::kCsv, '|', '.'},  {Format::kGlove, ' ', '.'}};

struct Fit {
  size_t rows = 0;  // Lines that are a key and then nothing but numbers.
  size_t numbers = 0;
  size_t values = 0;  // Numbers or not.

  auto operator<=>(const Fit&) const = default;
};

Fit FitOf(const Dialect& dialect, std::span<const std::string> lines) {
  Fit fit;
  Cells cells;
  for (const std::string& line : lines) {
    // Tabs alone make TSV, in which an empty cell must not go unnoticed.
    if (!absl::StrContains(absl::StripAsciiWhitespace(line), dialect.separator))
      continue;
    dialect.Split(line, cells);
    if (cells.size() < 2) continue;
    const auto values = std::span(cells).subspan(1);
    const size_t numbers = std::ranges::count_if(values, [&](auto cell) {
      return dialect.ParseValue(cell).has_value();
    });
    fit.rows += numbers == values.size();
    fit.numbers += numbers;
    fit.values += values.size();
  }
  return fit;
}

// "7 3" is a row, and not a header, if the next line also has one value.
bool StartsAsWord2vec(std::span<const std::string> lines) {
  if (lines.empty() ||
      absl::StrContains(absl::StripAsciiWhitespace(lines[0]), '\t'))
    return false;
  const std::optional<Word2vecHeader> header = Word2vecHeader::Parse(lines[0]);
  if (!header) return false;
  Cells next;
  if (lines.size() > 1) SplitAtBlanks(lines[1], next);
  return header->dim == 1 || next.size() != 2;
}

}  // namespace

void Dialect::Split(absl::string_view line, Cells& cells) const {
  if (separator == ' ') return SplitAtBlanks(line, cells);
  SplitAt(separator, line, cells);
}

std::optional<float> Dialect::ParseValue(absl::string_view cell) const {
  if (has_quotes()) cell = Unquoted(cell);
  if (decimal_mark == '.') return ParseFloat(cell);
  // The two trade places, since a point here could only group thousands.
  return ParseFloat(absl::StrReplaceAll(cell, {{",", "."}, {".", ","}}));
}

Dialect DetectDialect(std::span<const std::string> lines,
                      std::optional<Format> format) {
  if (format ? format == Format::kWord2vec : StartsAsWord2vec(lines))
    return {Format::kWord2vec};
  Dialect best;
  std::optional<Fit> best_fit;
  for (const Dialect& dialect : kDialects) {
    if (format && dialect.format != format) continue;
    if (const Fit fit = FitOf(dialect, lines); fit > best_fit) {
      best = dialect;
      best_fit = fit;
    }
  }
  return best;
}

std::optional<Word2vecHeader> Word2vecHeader::Parse(absl::string_view line) {
  Cells cells;
  SplitAtBlanks(line, cells);
  if (cells.size() != 2) return std::nullopt;
  const std::optional<uint64_t> rows = ParseCount(cells[0]);
  const std::optional<uint64_t> dim = ParseCount(cells[1]);
  if (!rows || !dim) return std::nullopt;
  return Word2vecHeader{*rows, *dim};
}

}  // namespace sherwood::formats
