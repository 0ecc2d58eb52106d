#include "cli/formats/paddle_reader.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "cli/formats/cells.h"
#include "cli/formats/line_reader.h"
#include "core/status.h"

namespace sherwood::formats {
namespace {

bool NameMatches(const std::string& path, const char* pattern) {
  const std::filesystem::path name = std::filesystem::path(path).filename();
  return fnmatch(pattern, name.c_str(), FNM_EXTMATCH | FNM_PERIOD) == 0;
}

bool IsBlock(const std::string& path) {
  return NameMatches(path, "*.block+([0-9]).txt?(.gz)");
}
bool IsMeta(const std::string& path) {
  return NameMatches(path, "*.block+([0-9]).meta");
}
bool IsPart(const std::string& path) {
  return NameMatches(path, "part-+([0-9])-+([0-9])?(.gz)");
}

std::string MetaPathOf(const std::string& block) {
  return block.substr(0, block.rfind(".txt")) + ".meta";
}

absl::Status CheckPaddleKey(absl::string_view key) {
  return ParseCount(key)
             ? absl::OkStatus()
             : Invalid("the key ", Excerpt(key), " is not an unsigned integer");
}

// State is read too, though it is dropped, since it shows damage as well.
absl::Status ParseNumbers(const Cells& cells, std::vector<float>& numbers) {
  numbers.resize(cells.size());
  for (size_t i = 0; i < cells.size(); ++i) {
    const std::optional<float> number = ParseFloat(cells[i]);
    if (!number) return NotANumber(i, cells[i]);
    numbers[i] = *number;
  }
  return absl::OkStatus();
}

// What a meta file says of its block.
struct BlockMeta {
  uint64_t lines = 0;
  uint64_t numbers = 0;  // On each line.
  uint64_t first_weight = 0;
  uint64_t dim = 0;
};

absl::StatusOr<BlockMeta> ParseMeta(std::map<std::string, std::string> fields) {
  const std::optional<uint64_t> lines = ParseCount(fields["count"]);
  if (!lines) return Invalid("count is missing, or is not a whole number");
  Cells names, dims;
  SplitAt(',', fields["row_names"], names);
  SplitAt(',', fields["row_dims"], dims);
  if (names.size() != dims.size())
    return Invalid("row_names and row_dims differ in length");
  if (std::ranges::count(names, "Param") != 1)
    return Invalid("row_names must have one field named Param");
  BlockMeta meta = {.lines = *lines};
  for (size_t i = 0; i < names.size(); ++i) {
    const std::optional<uint64_t> dim = ParseCount(dims[i]);
    if (!dim || *dim > kMaxLineBytes)
      return Invalid(Excerpt(dims[i]), " in row_dims is not a width");
    if (names[i] == "Param") {
      meta.first_weight = meta.numbers;
      meta.dim = *dim;
    }
    meta.numbers += *dim;
  }
  return meta;
}

absl::StatusOr<BlockMeta> ReadMeta(const std::string& path, RowSink& sink) {
  std::map<std::string, std::string> fields;
  RETURN_IF_ERROR(ForEachLine(path, nullptr, [&](absl::string_view line) {
    const size_t equals = line.find('=');
    if (equals == absl::string_view::npos)
      return Invalid(Excerpt(line), " is not NAME=VALUE");
    fields.emplace(absl::StripAsciiWhitespace(line.substr(0, equals)),
                   absl::StripAsciiWhitespace(line.substr(equals + 1)));
    return absl::OkStatus();
  }));
  absl::StatusOr<BlockMeta> meta = ParseMeta(std::move(fields));
  RETURN_IF_ERROR(Within(path, meta.status()));
  RETURN_IF_ERROR(Within(path, sink.SettleDim(meta->dim, "the first block")));
  return meta;
}

// key [count unseen_days admitted] number,number,...
absl::Status ReadBlock(const std::string& path, RowSink& sink) {
  const std::string meta_path = MetaPathOf(path);
  ASSIGN_OR_RETURN(const BlockMeta meta, ReadMeta(meta_path, sink));
  uint64_t lines = 0;
  Cells columns, cells;
  std::vector<float> numbers;
  RETURN_IF_ERROR(ForEachLine(path, sink.meter(), [&](absl::string_view line) {
    ++lines;
    SplitAt('\t', line, columns);
    if (columns.size() != 2 && columns.size() != 5)
      return Invalid("it has ", columns.size(), " columns, not 2 or 5");
    RETURN_IF_ERROR(CheckPaddleKey(columns[0]));
    SplitAt(',', columns.back(), cells);
    if (cells.size() != meta.numbers) {
      return Invalid("it has ", cells.size(), " numbers, but row_dims makes ",
                     meta.numbers);
    }
    RETURN_IF_ERROR(Within("among the numbers", ParseNumbers(cells, numbers)));
    const absl::string_view admitted = columns.size() == 5 ? columns[3] : "1";
    if (admitted == "0") {
      sink.Skip();
      return absl::OkStatus();
    }
    if (admitted != "1")
      return Invalid("column 4 is ", Excerpt(admitted), ", not 0 or 1");
    return sink.Add(columns[0],
                    std::span(numbers).subspan(meta.first_weight, meta.dim));
  }));
  if (lines == meta.lines) return absl::OkStatus();
  return Invalid(path, " has ", lines, " rows, but ", meta_path, " promises ",
                 meta.lines);
}

// How many numbers of state a rule keeps for so many weights.
size_t StateSize(PaddleRule rule, size_t weights) {
  switch (rule) {
    case PaddleRule::kNaive:
      return 0;
    case PaddleRule::kAdagrad:
      return 1;
    case PaddleRule::kStdAdagrad:
      return weights;
    case PaddleRule::kAdam:
      return 2 * weights + 2;
    case PaddleRule::kSharedAdam:
      break;
  }
  return 4;
}

// key slot unseen_days delta_score show click weight state [weights state]
absl::Status ReadPart(const std::string& path, PaddleRule rule, RowSink& sink) {
  constexpr size_t kFirstWeight = 6;
  const size_t more_weights = sink.dim() - 1;
  const size_t short_line = kFirstWeight + 1 + StateSize(rule, 1);
  const size_t long_line =
      short_line + more_weights + StateSize(rule, more_weights);
  Cells cells;
  std::vector<float> numbers, row(sink.dim());
  return ForEachLine(path, sink.meter(), [&](absl::string_view line) {
    SplitAtBlanks(line, cells);
    if (cells.size() != short_line && cells.size() != long_line) {
      return Invalid("it has ", cells.size(),
                     " columns, but this --dim and --paddle-rule make ",
                     short_line, " or ", long_line);
    }
    RETURN_IF_ERROR(CheckPaddleKey(cells[0]));
    RETURN_IF_ERROR(ParseNumbers(cells, numbers));
    numbers.resize(long_line);  // Absent weights are zeros.
    row[0] = numbers[kFirstWeight];
    std::ranges::copy(std::span(numbers).subspan(short_line, more_weights),
                      row.begin() + 1);
    return sink.Add(cells[0], row);
  });
}

}  // namespace

bool HasPaddleName(const std::string& path) {
  return IsBlock(path) || IsPart(path);
}

absl::StatusOr<std::vector<std::string>> ListPaddleFiles(
    const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return std::vector{path};
  std::vector<std::string> files;
  std::set<std::string> unclaimed_metas;
  for (std::filesystem::directory_iterator entry(path, error), end;
       entry != end; entry.increment(error)) {
    if (HasPaddleName(entry->path())) files.push_back(entry->path());
    if (IsMeta(entry->path())) unclaimed_metas.insert(entry->path());
  }
  if (error) return Invalid("cannot read ", path, ": ", error.message());
  for (const std::string& file : files) unclaimed_metas.erase(MetaPathOf(file));
  if (!unclaimed_metas.empty())
    return Invalid(*unclaimed_metas.begin(), " has no .txt file beside it");
  if (files.empty()) {
    return Invalid(path,
                   " is a folder, but not one table of a Paddle checkpoint: it "
                   "has no NAME.blockK.txt or part-SSS-NNNNN");
  }
  std::ranges::sort(files);
  return files;
}

absl::Status ReadPaddle(const std::string& path, std::optional<PaddleRule> rule,
                        RowSink& sink) {
  if (IsBlock(path)) {
    if (!rule) return ReadBlock(path, sink);
    return Invalid("--paddle-rule does not apply to ", path,
                   ", whose meta file describes it");
  }
  if (rule && sink.dim() > 0) return ReadPart(path, *rule, sink);
  return Invalid(path,
                 " does not describe itself: pass --paddle-rule, and --dim as "
                 "embedx_dim + 1");
}

}  // namespace sherwood::formats
