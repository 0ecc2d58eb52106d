#include "cli/formats/text_reader.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "cli/formats/line_reader.h"
#include "core/status.h"

namespace sherwood::formats {
namespace {

// Whether a column with this heading would hold keys.
bool NamesKeys(absl::string_view heading) {
  constexpr absl::string_view kNames[] = {"key",   "id",    "word",
                                          "token", "index", "name"};
  const std::string name = absl::AsciiStrToLower(Unquoted(heading));
  return name.ends_with("_id") || std::ranges::count(kNames, name) > 0;
}

// As a data frame heads the columns that have no names: 0, 1, 2 or 1, 2, 3.
bool AreColumnNumbers(std::span<const absl::string_view> cells) {
  uint64_t next = Unquoted(cells[0]) == "0" ? 0 : 1;
  return std::ranges::all_of(cells, [&](absl::string_view cell) {
    return ParseCount(Unquoted(cell)) == next++;
  });
}

class TextParser {
 public:
  TextParser(const Dialect& dialect, RowSink& sink)
      : dialect_(dialect), sink_(sink) {}

  absl::Status Parse(absl::string_view line) {
    dialect_.Split(line, cells_);
    if (cells_.empty()) return absl::OkStatus();  // Only separators.
    if (first_ && IsPreamble()) return absl::OkStatus();
    if (std::exchange(first_, false)) {
      if (dialect_.format == Format::kWord2vec) return ParseCounts(line);
      if (AreHeadings()) return ParseHeadings();
    }
    return ParseRow();
  }

  absl::Status Finish() const {
    if (!promised_rows_ || promised_rows_ == sink_.rows())
      return absl::OkStatus();
    return Invalid(
        "the header promises ", *promised_rows_, " rows, but there are ",
        sink_.rows(),
        sink_.dim() == 1 ? "; if that line is a row, pass --format glove" : "");
  }

 private:
  // A comment, or Excel's note of the separator. In a vocabulary, "#" is a
  // word.
  bool IsPreamble() const {
    return cells_.size() == 1 &&
           (absl::StartsWith(cells_[0], "# ") || cells_[0] == "sep=");
  }

  bool IsNumber(absl::string_view cell) const {
    return dialect_.ParseValue(cell).has_value();
  }

  absl::Status ParseCounts(absl::string_view line) {
    const std::optional<Word2vecHeader> header = Word2vecHeader::Parse(line);
    if (!header) {
      return Invalid("word2vec starts with its row count and width, not ",
                     Excerpt(line));
    }
    promised_rows_ = header->rows;
    return sink_.SettleDim(header->dim, "the header");
  }

  // A bad first row must not pass for headings, so they must all differ, and
  // none may be a number unless they count the columns.
  bool AreHeadings() const {
    if (cells_.size() < 2) return false;
    if (dialect_.has_quotes() &&
        (Unquoted(cells_[0]).empty() || NamesKeys(cells_[0])) &&
        AreColumnNumbers(std::span(cells_).subspan(1))) {
      return true;
    }
    return std::ranges::none_of(cells_, [&](auto c) { return IsNumber(c); }) &&
           std::set(cells_.begin(), cells_.end()).size() == cells_.size();
  }

  absl::Status ParseHeadings() {
    for (size_t i = 1; i < cells_.size(); ++i) {
      if (!NamesKeys(cells_[i])) continue;
      return Invalid("column ", i + 1, " is headed ", Excerpt(cells_[i]),
                     ", but keys must be in the first column, and only values "
                     "in the rest");
    }
    return sink_.SettleDim(cells_.size() - 1, "the header");
  }

  absl::Status ParseRow() {
    if (cells_.size() == 1)
      return Invalid(Excerpt(cells_[0]), " is not a key followed by values");
    const size_t key_cells = CountKeyCells();
    row_.resize(cells_.size() - key_cells);
    for (size_t i = key_cells; i < cells_.size(); ++i) {
      const std::optional<float> value = dialect_.ParseValue(cells_[i]);
      if (!value) return NotANumber(i, cells_[i]);
      row_[i - key_cells] = *value;
    }
    ASSIGN_OR_RETURN(const absl::string_view key, KeyIn(key_cells));
    return sink_.Add(key, row_);
  }

  // Some words in Stanford's own files have spaces, such as ". . .". A spare
  // cell that is a number is more likely a value too many.
  size_t CountKeyCells() const {
    const size_t dim = sink_.dim();
    if (dialect_.has_quotes() || dim == 0 || cells_.size() <= dim + 1) return 1;
    const auto spare = std::span(cells_).subspan(1, cells_.size() - dim - 1);
    if (std::ranges::any_of(spare, [&](auto c) { return IsNumber(c); }))
      return 1;
    return 1 + spare.size();
  }

  absl::StatusOr<absl::string_view> KeyIn(size_t key_cells) {
    const absl::string_view key(cells_[0].data(),
                                cells_[key_cells - 1].end() - cells_[0].data());
    if (key.empty()) return Invalid("the key is empty");
    if (dialect_.has_quotes() && Unquoted(key).size() < key.size()) {
      unescaped_key_ = absl::StrReplaceAll(Unquoted(key), {{"\"\"", "\""}});
      return absl::string_view(unescaped_key_);
    }
    if (absl::StrContains(key, '\t')) {
      return Invalid("the key ", Excerpt(key),
                     " has a tab in it; use one separator throughout");
    }
    return key;
  }

  const Dialect dialect_;
  RowSink& sink_;
  bool first_ = true;
  std::optional<uint64_t> promised_rows_;

  // Of the current line.
  Cells cells_;
  std::vector<float> row_;
  std::string unescaped_key_;
};

}  // namespace

absl::Status ReadText(const std::string& path, const Dialect& dialect,
                      RowSink& sink) {
  TextParser parser(dialect, sink);
  RETURN_IF_ERROR(ForEachLine(path, sink.meter(), [&](absl::string_view line) {
    return parser.Parse(line);
  }));
  return Within(path, parser.Finish());
}

}  // namespace sherwood::formats
