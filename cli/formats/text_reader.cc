// word2vec, GloVe, CSV and TSV: a key and its values on each line.

#include <algorithm>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "cli/formats/text_layout.h"

namespace sherwood::formats {
namespace {

class RowParser {
 public:
  RowParser(const TextLayout& layout, RowSink& sink)
      : layout_(layout), sink_(sink), spaced_(layout.separator == ' ') {}

  absl::Status Parse(absl::string_view line) {
    if (++lines_ <= layout_.lines_above) return absl::OkStatus();
    cells_ = Split(layout_.separator, line);
    if (cells_.empty()) return absl::OkStatus();  // Only separators.
    if (std::ranges::equal(cells_, layout_.headings, {}, AsHeading,
                           AsHeading)) {
      if (!IsNumber(cells_[0])) return absl::OkStatus();  // Files were joined.
      return Invalid(
          "this may be the header again or a row; remove it, or "
          "write its values with a decimal point");
    }
    RETURN_IF_ERROR(FitColumns(line));
    RETURN_IF_ERROR(ParseValues());
    ++rows_;
    if (!layout_.key) return sink_.Add(absl::StrCat(rows_ - 1), row_);
    const absl::string_view key = cells_[*layout_.key];
    if (key.empty()) return Invalid("the key is empty");
    if (spaced_ || Unquoted(key) == key) return sink_.Add(key, row_);
    return sink_.Add(absl::StrReplaceAll(Unquoted(key), {{"\"\"", "\""}}),
                     row_);
  }

  uint64_t rows() const { return rows_; }

 private:
  static absl::string_view AsHeading(absl::string_view cell) {
    return Unquoted(absl::StripPrefix(cell, "\xEF\xBB\xBF"));
  }

  absl::Status FitColumns(absl::string_view line) {
    const size_t found = cells_.size(), wanted = layout_.columns;
    // Some words in Stanford's own files have spaces, such as ". . .". A spare
    // cell that is a number may as well be a value too many.
    if (spaced_ && found > wanted && layout_.key == 0) {
      const auto values = cells_.end() - static_cast<ptrdiff_t>(wanted - 1);
      if (std::none_of(cells_.begin() + 1, values, IsNumber)) {
        cells_[0] = absl::string_view(cells_[0].data(),
                                      values[-1].end() - cells_[0].data());
        cells_.erase(cells_.begin() + 1, values);
      }
    }
    if (!spaced_ && found > 1 && found < wanted) cells_.resize(wanted);
    if (cells_.size() == wanted) return absl::OkStatus();
    const char* hint = found < wanted
                           ? ", or its key is blank"
                           : ", or its key has a space and a number in it";
    return Invalid(Excerpt(line), " is not a row of ", wanted,
                   " columns: it has ", found, spaced_ ? hint : "");
  }

  absl::Status ParseValues() {
    auto values =
        std::span(cells_).subspan(layout_.first_value, layout_.values);
    if (values.size() == 1 && !values[0].empty()) {
      const absl::string_view cell = Unquoted(values[0]);
      items_ = SplitList(cell);
      const bool may_be_one =
          items_.size() == 2 &&
          ParseFloat(absl::StrReplaceAll(cell, {{",", "."}}));
      if (may_be_one && sink_.contents.dim == 0)
        return Invalid(
            Excerpt(cell),
            " may be one number or a list of two; pass --dim 1 or 2");
      if (!may_be_one || sink_.contents.dim != 1) values = items_;
    }
    row_.clear();
    for (const absl::string_view cell : values) {
      const std::optional<float> value = ParseValue(Unquoted(cell));
      if (!value) {
        return Invalid(
            "column ",
            layout_.first_value + std::min(row_.size() + 1, layout_.values),
            " is ",
            cell.empty() ? "empty" : Excerpt(cell) + ", which is not a number");
      }
      row_.push_back(*value);
    }
    return absl::OkStatus();
  }

  // A file has one decimal mark, since the other could only group thousands.
  std::optional<float> ParseValue(absl::string_view cell) {
    if (decimal_mark_ == 0 && cell.find_first_of(".,") != cell.npos)
      decimal_mark_ = cell[cell.find_first_of(".,")];
    if (decimal_mark_ != ',') return ParseFloat(cell);
    return ParseFloat(absl::StrReplaceAll(cell, {{",", "."}, {".", ","}}));
  }

  const TextLayout& layout_;
  RowSink& sink_;
  const bool spaced_;
  char decimal_mark_ = 0;
  uint64_t lines_ = 0, rows_ = 0;
  Cells cells_, items_;  // Of the current line.
  std::vector<float> row_;
};

// `promised` is the row count of word2vec's header.
absl::Status ReadText(const std::string& path, const TextLayout& layout,
                      std::optional<uint64_t> promised, RowSink& sink) {
  if (promised)
    RETURN_IF_ERROR(Within(path, sink.RequireDim(layout.values, "the header")));
  RowParser parser(layout, sink);
  RETURN_IF_ERROR(ForEachLine(path, sink.meter, [&](absl::string_view line) {
    return parser.Parse(line);
  }));
  if (promised && promised != parser.rows()) {
    return Invalid(path, ": the header promises ", *promised,
                   " rows, but there are ", parser.rows(),
                   layout.values == 1
                       ? "; if that line is a row, pass --format glove"
                       : "");
  }
  if (parser.rows() > 0) return absl::OkStatus();
  return Within(path, sink.RequireDim(layout.values, "the header"));
}

// After the header, each row is a word, a space, floats and perhaps an LF.
absl::Status ReadBinary(const std::string& path, uint64_t rows, uint64_t dim,
                        RowSink& sink) {
  RETURN_IF_ERROR(Within(path, sink.RequireDim(dim, "the header")));
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path, sink.meter));
  uint64_t index = 0;
  const auto read_all = [&]() -> absl::Status {
    RETURN_IF_ERROR(file.TakeUntil("\n").status());
    for (std::vector<float> row(dim);; ++index) {
      RETURN_IF_ERROR(file.Skip("\n").status());
      if (index == rows) return file.ExpectEnd();
      ASSIGN_OR_RETURN(absl::string_view bytes, file.TakeUntil(" \n"));
      const std::string word(bytes);
      ASSIGN_OR_RETURN(bytes, file.Take(1 + dim * sizeof(float)));
      if (word.empty() || bytes[0] != ' ')
        return Invalid("there is no word here");
      std::memcpy(row.data(), &bytes[1], dim * sizeof(float));
      RETURN_IF_ERROR(sink.Add(word, row));
    }
  };
  const absl::Status status = read_all();
  return Within(absl::StrCat(path, ", binary word2vec, row ", index + 1),
                status);
}

}  // namespace

absl::StatusOr<Reader> OpenText(const SourceOptions& options,
                                absl::string_view head) {
  constexpr size_t kSampleLines = 64;
  const auto& [path, format, keys_path] = options.location;
  std::vector<std::string> lines;
  const absl::Status sampled =
      ForEachLine(path, nullptr, [&](absl::string_view line) {
        lines.emplace_back(line);
        return lines.size() < kSampleLines ? absl::OkStatus()
                                           : absl::CancelledError();
      });
  const Cells first = Split(' ', lines.empty() ? "" : lines[0].c_str());
  const Cells second = Split(' ', lines.size() < 2 ? "" : lines[1].c_str());
  const auto rows = first.size() == 2 ? ParseCount(first[0]) : std::nullopt;
  const auto dim = rows ? ParseCount(first[1]) : std::nullopt;
  if (format == Format::kWord2vec && !dim)
    return Invalid(path, ": word2vec starts with its row count and width");

  if (rows && dim && format.value_or(Format::kWord2vec) == Format::kWord2vec) {
    const bool tab = absl::StrContains(lines[0], '\t');
    const auto is_control = [](uint8_t c) {
      return c < '\t' || (c > '\r' && c < ' ');
    };
    if ((second.size() <= *dim || !ParseFloat(second.back())) &&
        std::ranges::any_of(head, is_control))
      return Reader{Format::kWord2vec,
                    "binary word2vec",
                    std::bind_front(ReadBinary, path, *rows, *dim),
                    {path}};
    // "7 3" is a row, and not a header, if the next line also has one value.
    if (format || (!options.header && (tab ? second.size() > 2
                                           : dim == 1 || second.size() != 2))) {
      const TextLayout layout = {
          .lines_above = 1, .columns = *dim + 1, .values = *dim};
      return Reader{Format::kWord2vec,
                    "word2vec text, below its row count and width",
                    std::bind_front(ReadText, path, layout, rows),
                    {path}};
    }
  }
  if (!absl::IsCancelled(sampled)) RETURN_IF_ERROR(sampled);
  TextLayout layout;
  RETURN_IF_ERROR(Within(path, layout.Find(lines, options)));
  return Reader{layout.format(),
                layout.ToString(),
                std::bind_front(ReadText, path, layout, std::nullopt),
                {path}};
}

}  // namespace sherwood::formats
