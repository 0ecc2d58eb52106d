// PaddlePaddle's text checkpoints. Up to 2.2 they are blocks, each with a meta
// file. From 2.3 they are parts, which do not describe themselves.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "cli/formats/reader.h"

namespace sherwood::formats {
namespace {

bool NameMatches(const std::filesystem::path& path, const char* pattern) {
  return Matches(path.filename().string(), pattern);
}

bool IsBlock(const std::string& path) {
  return NameMatches(path, "[!.]*.block+([0-9]).txt?(.gz)");
}

std::string MetaPathOf(const std::string& block) {
  return block.substr(0, block.rfind(".txt")) + ".meta";
}

// State is read too, though it is dropped, since it shows damage as well.
absl::StatusOr<std::vector<float>> ParseNumbers(const Cells& cells) {
  std::vector<float> numbers;
  for (const absl::string_view cell : cells) {
    const std::optional<float> number = ParseFloat(cell);
    if (!number) return Invalid(Excerpt(cell), " is not a number");
    numbers.push_back(*number);
  }
  return numbers;
}

// Reads lines of the form: key [count unseen_days admitted] number,number,...
absl::Status ReadBlock(const std::string& path, RowSink& sink) {
  const std::string meta = MetaPathOf(path);
  std::map<std::string, std::string> fields;
  RETURN_IF_ERROR(ForEachLine(meta, nullptr, [&](absl::string_view line) {
    const Cells field = Split('=', line);
    if (field.size() == 2) fields.emplace(field[0], field[1]);
    return absl::OkStatus();
  }));
  const Cells names = Split(',', fields["row_names"]);
  const Cells dims = Split(',', fields["row_dims"]);
  const size_t param = std::ranges::find(names, "Param") - names.begin();
  if (names.size() != dims.size() || std::ranges::count(names, "Param") != 1)
    return Invalid(meta, ": row_names must match row_dims, and have one Param");
  std::vector<size_t> starts = {0};  // Of each field, among a line's numbers.
  for (const absl::string_view dim : dims) {
    const uint64_t width = ParseCount(dim).value_or(UINT64_MAX);
    if (width > kMaxLineBytes)
      return Invalid(meta, ": ", Excerpt(dim), " is not a width");
    starts.push_back(starts.back() + width);
  }
  const size_t dim = starts[param + 1] - starts[param];
  RETURN_IF_ERROR(Within(meta, sink.RequireDim(dim, "the first block")));

  uint64_t lines = 0;
  RETURN_IF_ERROR(ForEachLine(path, sink.meter, [&](absl::string_view line) {
    ++lines;
    const Cells cells = Split('\t', line);
    if (cells.size() != 2 && cells.size() != 5)
      return Invalid("it has ", cells.size(), " columns, not 2 or 5");
    ASSIGN_OR_RETURN(const auto all, ParseNumbers(Split(',', cells.back())));
    if (all.size() != starts.back())
      return Invalid("it has ", all.size(), " numbers, not ", starts.back());
    if (cells.size() == 2 || cells[3] == "1")
      return sink.Add(cells[0], std::span(all).subspan(starts[param], dim));
    ++sink.contents.skipped_rows;
    return cells[3] == "0" ? absl::OkStatus()
                           : Invalid("column 4 is not 0 or 1");
  }));
  if (lines == ParseCount(fields["count"])) return absl::OkStatus();
  return Invalid(path, " has ", lines, " rows, but the count in ", meta, " is ",
                 Excerpt(fields["count"]));
}

// Returns how many numbers of state an update rule keeps for this many weights.
absl::StatusOr<size_t> StateSize(absl::string_view rule, size_t weights) {
  if (rule == "naive") return 0;
  if (rule == "adagrad") return 1;
  if (rule == "std_adagrad") return weights;
  if (rule == "adam") return 2 * weights + 2;
  if (rule == "shared_adam") return 4;
  return Invalid(Excerpt(rule), " is no --paddle-rule; --help lists them");
}

// Reads lines of the form: key slot unseen_days delta_score show click weight
// state [weights state]
absl::Status ReadPart(const std::string& path, RowSink& sink) {
  enum : uint8_t { kSlot = 1, kDays = 2, kShow = 4, kClick = 5, kWeight = 6 };
  constexpr char kAccessors[] =
      "; an accessor such as CtrDoubleAccessor or CtrDymfAccessor is not read";
  const Cells rules =
      absl::StrSplit(sink.options.paddle_rule, absl::MaxSplits(',', 1));
  const size_t more = sink.options.dim - 1;
  ASSIGN_OR_RETURN(const size_t state, StateSize(rules.front(), 1));
  ASSIGN_OR_RETURN(const size_t more_state, StateSize(rules.back(), more));
  const size_t least = kWeight + 1 + state, most = least + more + more_state;
  return ForEachLine(path, sink.meter, [&](absl::string_view line) {
    const Cells cells = Split(' ', line);
    if (cells.size() != least && cells.size() != most) {
      return Invalid("it has ", cells.size(), " columns, but this --dim and ",
                     "--paddle-rule make ", least, " or ", most, kAccessors);
    }
    ASSIGN_OR_RETURN(std::vector<float> all, ParseNumbers(cells));
    all.resize(most);  // Absent weights are zeros.
    if (std::fmod(all[kSlot], 1) != 0 || std::fmod(all[kDays], 1) != 0 ||
        all[kClick] < 0 || all[kClick] > all[kShow])
      return Invalid("the slot, days or clicks make no sense", kAccessors);
    // Every rule's state ends with a sum of squares or a power of beta.
    if ((state > 0 && all[least - 1] < 0) || (more_state > 0 && all.back() < 0))
      return Invalid("the state does not fit --paddle-rule", kAccessors);
    all[least - 1] = all[kWeight];  // Next to the other weights.
    return sink.Add(cells[0], std::span(all).subspan(least - 1, more + 1));
  });
}

// Returns the blocks or parts in a folder, in order of name.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& path) {
  std::error_code error;
  std::set<std::string> files, metas;
  for (std::filesystem::directory_iterator entry(path, error), end;
       entry != end; entry.increment(error)) {
    if (HasPaddleName(entry->path())) files.insert(entry->path());
    if (NameMatches(entry->path(), "[!.]*.block+([0-9]).meta"))
      metas.insert(entry->path());
  }
  if (error) return Invalid("cannot read ", path, ": ", error.message());
  std::set<uint64_t> numbers;
  for (const std::string& file : files) {
    metas.erase(MetaPathOf(file));
    const size_t before = file.find_last_of("k-");  // As in block7 and -00007.
    numbers.insert(std::strtoull(&file[before + 1], nullptr, 10));
  }
  if (!metas.empty())
    return Invalid(*metas.begin(), " has no .txt file beside it");
  if (files.empty())
    return Invalid(
        path,
        " is a folder with no Parquet files directly in it, and is "
        "not one table of a Paddle model, which has NAME.blockK.txt or "
        "part-SSS-NNNNN; name one partition's folder, or join parts "
        "of text into one file with cat");
  for (uint64_t number = 0; number < numbers.size(); ++number) {
    if (!numbers.contains(number))
      return Invalid(path, " has a gap: part or block ", number, " is missing");
  }
  return std::vector(files.begin(), files.end());
}

}  // namespace

bool HasPaddleName(const std::string& path) {
  return IsBlock(path) || NameMatches(path, "part-+([0-9])-+([0-9])?(.gz)");
}

absl::StatusOr<Reader> OpenPaddle(const SourceOptions& options) {
  const std::string& path = options.location.path;
  std::vector<std::string> files = {path};
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    ASSIGN_OR_RETURN(files, ListFolder(path));
  }
  const bool blocks = IsBlock(files[0]);
  if (blocks && !options.paddle_rule.empty())
    return Invalid("--paddle-rule does not apply to ", files[0],
                   ", whose meta file describes it");
  if (!blocks && (options.paddle_rule.empty() || options.dim == 0)) {
    return Invalid(
        files[0],
        " does not describe itself: pass --paddle-rule, and --dim as "
        "embedx_dim + 1");
  }
  const auto read = [files, blocks](RowSink& sink) {
    for (const std::string& file : files)
      RETURN_IF_ERROR(blocks ? ReadBlock(file, sink) : ReadPart(file, sink));
    return absl::OkStatus();
  };
  return Reader{Format::kPaddle,
                blocks
                    ? "Paddle's blocks, with the field Param as the values"
                    : "Paddle's parts, with embed_w and embedx as the values",
                read, files, KeyType::kInteger};
}

}  // namespace sherwood::formats
