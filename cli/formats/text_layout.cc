#include "cli/formats/text_layout.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace sherwood::formats {
namespace {

using Lines = std::span<const std::string>;
using Row = std::span<const absl::string_view>;
using std::ranges::all_of;

// Returns whether a cell is one number, with either decimal mark, or a list of
// them.
bool IsNumeric(absl::string_view cell) {
  const Cells items = SplitList(Unquoted(cell));
  return !items.empty() && all_of(items, IsNumber);
}

// Whether the cells are a key and its values. A key that has a tab in it, or
// ends with a separator, was cut in the wrong place.
bool IsRow(Row cells) {
  return cells.size() > 1 && all_of(cells.subspan(1), IsNumeric) &&
         !cells[0].empty() && !Matches(cells[0], "@(*\t*|?*[,;:]|?*\\|)");
}

bool NamesKeys(absl::string_view heading) {
  return Matches(absl::AsciiStrToLower(heading),
                 "@(key|word|token|index|name|?(*[_ ])id)") ||
         Matches(heading, "*I[dD]");
}

std::string NameOf(char separator) {
  if (separator == '\t') return "tab";
  return separator == ' ' ? "space" : Excerpt({&separator, 1});
}

// How well a separator explains the lines.
struct Fit {
  Fit(char candidate, Lines lines) : separator(candidate) {
    size_t above = 0;
    for (const std::string& line : lines) {
      // Tabs alone make TSV, in which an empty cell must not go unnoticed.
      if (!absl::StrContains(absl::StripAsciiWhitespace(line), separator))
        continue;
      const Cells row = Split(separator, line);
      if (keys.empty()) headed = IsRow(row) && above == row.size();
      if (IsRow(row)) keys.push_back(row[0]);
      cells += above = row.size();
    }
  }

  char separator;
  Cells keys;           // Of the lines that are rows.
  bool headed = false;  // The line above those has as many cells.
  size_t cells = 0;
};

absl::StatusOr<char> FindSeparator(Lines lines, const SourceOptions& options) {
  const std::optional<Format> format = options.location.format;
  std::string candidates = "\t;,|:\1 ";  // Hive separates with \1.
  if (Matches(lines[0], "sep=?*")) candidates = lines[0][4];  // Excel's note.
  if (options.separator) candidates = *options.separator;
  std::vector<Fit> fits;
  for (const char c : candidates)
    if (!format || format == TextLayout{c}.format())
      fits.emplace_back(c, lines);
  if (fits.empty()) return Invalid("the separator does not fit --format");
  const Fit& best = *std::ranges::max_element(fits, {}, [](const Fit& fit) {
    return std::tuple(fit.keys.size(), fit.headed, fit.cells);
  });
  for (const Fit& rival : fits) {
    if (rival.headed < best.headed || 2 * rival.keys.size() < best.keys.size())
      continue;
    for (const absl::string_view key : rival.keys) {
      if (std::ranges::count(best.keys, key) > 0) continue;
      return Invalid("the keys are like ", Excerpt(best.keys[0]),
                     " with --separator ", NameOf(best.separator),
                     ", and like ", Excerpt(key), " with --separator ",
                     NameOf(rival.separator), "; pass one");
    }
  }
  return best.separator;
}

// Whether the cells are `next`, `next` + 1 and so on, as a data frame heads the
// columns that have no names.
bool CountsFrom(uint64_t next, Row cells) {
  return all_of(cells, [&](auto cell) { return ParseCount(cell) == next++; });
}

absl::StatusOr<bool> IsHeader(Row cells, Row below, bool spaced) {
  const auto whole = [](auto cell) { return ParseCount(cell).has_value(); };
  if (cells.size() < 2) return false;
  const Row rest = cells.subspan(1);
  // A bad row, such as "a,NA,NA" or "a,0.5x", must not pass for a header.
  if (std::set(rest.begin(), rest.end()).size() < rest.size()) return false;
  const auto is_name = [](auto cell) {
    return !IsNumeric(cell) && !Matches(cell, "*[0-9].[0-9]*");
  };
  Cells numbers;
  std::ranges::remove_copy_if(cells, std::back_inserter(numbers), is_name);
  if (numbers.empty()) return true;
  if (numbers.size() > 1 && CountsFrom(0, numbers) &&
      std::ranges::any_of(rest, is_name))
    return true;
  const bool named = !IsNumber(cells[0]) && !ParseIntegerKey(cells[0]);
  const bool above_ids = !below.empty() && ParseIntegerKey(below[0]);
  if (named && !spaced && (CountsFrom(0, rest) || CountsFrom(1, rest)) &&
      (cells[0].empty() || NamesKeys(cells[0]) || above_ids))
    return true;
  const bool stands_out = !below.empty() && !all_of(below.subspan(1), whole);
  const bool doubtful =
      named ? all_of(rest, whole) && stands_out
            : CountsFrom(0, cells) && (rest.size() > 1 || stands_out);
  if (!doubtful) return false;
  return Invalid("the line that starts with ", Excerpt(cells[0]),
                 " may be a header or a row; pass --header yes or no");
}

// Finds the header, and sets `lines_above`, `headings` and `columns`.
absl::Status FindHeader(Lines lines, std::optional<bool> declared,
                        TextLayout& layout) {
  const bool spaced = layout.separator == ' ';
  std::vector<Cells> rows;
  for (const std::string& line : lines) {
    Cells& cells = rows.emplace_back(Split(layout.separator, line));
    if (!spaced) std::ranges::transform(cells, cells.begin(), Unquoted);
  }
  const auto is_note = [&](size_t i) {  // In a vocabulary, "#" is a word.
    return rows[i].empty() ||
           (Matches(lines[i], "@(# |sep=)*") && !IsRow(rows[i]));
  };
  size_t top = 0;
  while (top + 1 < rows.size() && is_note(top)) ++top;
  size_t data = top;
  while (data + 1 < rows.size() &&
         (rows[data].empty() ||
          std::ranges::none_of(Row(rows[data]).subspan(1), IsNumeric)))
    ++data;
  layout.columns = rows[data].size();
  layout.lines_above = top;
  if (declared == false) return absl::OkStatus();

  rows.emplace_back();
  // R gives the column of keys no heading, not even an empty one.
  if (!spaced && data > top && layout.columns > 2 &&
      rows[data - 1].size() + 1 == layout.columns &&
      !IsHeader(rows[data], rows[data + 1], spaced).value_or(true))
    rows[data - 1].emplace(rows[data - 1].begin(), "");
  // The lines above a header are titles only if they are unlike the rows.
  size_t line = top;
  while (line < data && rows[line].size() != layout.columns &&
         (line + 1 < data || rows[line].size() < layout.columns))
    ++line;
  ASSIGN_OR_RETURN(
      bool found,
      declared ? true : IsHeader(rows[line], rows[line + 1], spaced));
  if (found) layout.lines_above = line + 1;
  if (!found && top > 0 && lines[top - 1].starts_with("# ")) {
    // NumPy's savetxt writes its header as a comment.
    rows[line] =
        Split(layout.separator, absl::string_view(lines[top - 1]).substr(2));
    found = rows[line].size() == layout.columns;
  }
  if (found)
    layout.headings =
        std::vector<std::string>(rows[line].begin(), rows[line].end());
  if (found) layout.columns = rows[line].size();
  return absl::OkStatus();
}

// Refuses a heading that sets its column apart, as "bias" does beside "v0".
absl::Status CheckHeadings(Lines headings) {
  const auto stem = [](std::string heading) {
    std::erase_if(heading, absl::ascii_isdigit);
    return absl::AsciiStrToLower(heading);
  };
  const auto series = std::ranges::find_if(
      headings, [](auto& name) { return Matches(name, "*[0-9]*"); });
  for (const std::string& name : headings) {
    if (NamesKeys(name) || Matches(stem(name), "@(count|age|label)") ||
        (series != headings.end() && stem(name) != stem(*series)))
      return Invalid("the column headed ", Excerpt(name),
                     " may not hold values; pass "
                     "--key-column if it holds keys, or --value-columns");
  }
  return absl::OkStatus();
}

// Refuses a column of ids or counts at either edge of values with fractions.
absl::Status CheckEdges(Lines rows, const TextLayout& layout) {
  const size_t first = layout.first_value, last = first + layout.values - 1;
  for (const size_t edge : {first, last}) {
    std::set<std::optional<uint64_t>> counts;
    bool fractions = false;
    for (const std::string& line : rows) {
      const Cells row = Split(layout.separator, line);
      if (row.size() != layout.columns || !IsNumeric(row[edge])) continue;
      counts.insert(ParseCount(Unquoted(row[edge])));
      for (const absl::string_view cell :
           Row(row).subspan(first, layout.values))
        fractions |= cell.find_first_of(".,") != cell.npos;
    }
    if (fractions && counts.size() > 1 && !counts.contains(std::nullopt))
      return Invalid("column ", edge + 1,
                     " has only whole numbers, so it may "
                     "be a key column or a count; pass --value-columns, and "
                     "also --key-column if it holds the keys");
  }
  return absl::OkStatus();
}

// Sets `key`, `first_value` and `values`.
absl::Status FindColumns(Lines rows, const SourceOptions& options,
                         TextLayout& layout) {
  const Lines headings = layout.headings;
  const auto find = [&](const std::string& name) -> absl::StatusOr<size_t> {
    const size_t at = std::ranges::find(headings, name) - headings.begin();
    const size_t number =
        ParseCount(name).value_or(at < headings.size() ? at + 1 : 0);
    if (number >= 1 && number <= layout.columns) return number - 1;
    return Invalid("there is no column ", Excerpt(name));
  };
  const auto second_is_key = [&](const std::string& line) {
    const Cells row = Split(layout.separator, line);
    return row.size() < 2 || !IsNumeric(row[1]) ||
           ParseIntegerKey(Unquoted(row[1]));
  };
  const bool unnamed =
      headings.size() > 2 && Matches(headings[0], "?(Unnamed: 0)");
  if (options.key_column == "none") {
    layout.key = std::nullopt;
  } else if (!options.key_column.empty()) {
    ASSIGN_OR_RETURN(layout.key, find(options.key_column));
  } else if (unnamed && all_of(rows, second_is_key)) {
    return Invalid("column 1 may be row numbers, with the keys under ",
                   Excerpt(headings[1]), "; pass --key-column 1 or 2");
  }
  size_t first = unnamed ? 1 : 0, last = layout.columns - 1;
  if (layout.key == first) ++first;
  if (layout.key == last && last > 0) --last;
  if (!options.value_columns.empty()) {
    const std::vector<std::string> ends =
        absl::StrSplit(options.value_columns, absl::MaxSplits(':', 1));
    ASSIGN_OR_RETURN(first, find(ends.front()));
    ASSIGN_OR_RETURN(last, find(ends.back()));
  }
  if (first > last || (layout.key >= first && layout.key <= last))
    return Invalid("pass --value-columns FIRST:LAST, without the key's column");
  layout.first_value = first;
  layout.values = last + 1 - first;
  if (!options.value_columns.empty()) return absl::OkStatus();
  if (!headings.empty()) {
    RETURN_IF_ERROR(CheckHeadings(headings.subspan(first, layout.values)));
    if (headings[first] == "v0") return absl::OkStatus();  // As in an export.
  }
  return CheckEdges(rows, layout);
}

}  // namespace

absl::Status TextLayout::Find(Lines lines, const SourceOptions& options) {
  if (lines.empty()) return Invalid("it has no rows");
  for (const std::string& line : lines) {
    if (std::ranges::count(line, '"') % 2 == 1 &&
        Matches(line, "*[,;\t]\"[[{]*"))
      return Invalid("a cell spans lines, from ", Excerpt(line),
                     "; write each list on one line, as NumPy's tolist() does");
  }
  ASSIGN_OR_RETURN(separator, FindSeparator(lines, options));
  RETURN_IF_ERROR(FindHeader(lines, options.header, *this));
  if (columns < (options.key_column == "none" ? 1 : 2))
    return Invalid("no line is a key followed by values; pass --separator");
  return FindColumns(lines.subspan(lines_above), options, *this);
}

Format TextLayout::format() const {
  if (separator == ' ') return Format::kGlove;
  return separator == '\t' ? Format::kTsv : Format::kCsv;
}

std::string TextLayout::ToString() const {
  return absl::StrCat(
      "text with the separator ", NameOf(separator), ", ",
      headings.empty() ? "no header"
                       : "a header that starts with " + Excerpt(headings[0]),
      ", ",
      key ? absl::StrCat("keys in column ", *key + 1) : "row numbers as keys",
      ", and values in columns ", first_value + 1, ":", first_value + values);
}

}  // namespace sherwood::formats
