#include "cli/formats/source.h"

#include <filesystem>

#include "absl/strings/match.h"
#include "base/status.h"
#include "cli/formats/npy_header.h"
#include "cli/formats/repeats.h"
#include "frozen/format.h"

namespace sherwood::formats {
namespace {

// Names the format, if `head` starts a file of one that is not read here.
absl::Status RefuseForeign(absl::string_view head) {
  // How it starts, what it holds, and its name.
  constexpr std::array<const char*, 3> kFormats[] = {
      {"PK\3\4", ".npy", "NumPy's .npz, a zip archive"},
      {"PK\3\4", "xl/", "an .xlsx workbook"},
      {"PK\3\4", "", "a zip archive"},
      {"\xD0\xCF\x11\xE0", "", "an .xls workbook"},
      {"\x89HDF", "", "HDF5"},
      {"ARROW1", "\xFF\xFF", "Arrow"},
      {"\xBA\x16\x4F\x2F", "", "a fastText model"},
      {"\x80", "", "a pickle"},
      {"\x28\xB5\x2F\xFD", "", "zstd"},
      {"\xFD\x37zXZ", "", "xz"},
      {"BZh", "1AY&SY", "bzip2"},
      {"{\"", "\":", "JSON"},
      {"[{", "\":", "JSON"}};
  for (const auto& [start, inside, name] : kFormats) {
    if (absl::StartsWith(head, start) && absl::StrContains(head, inside))
      return Invalid("this is ", name, ", which is not read; convert it");
  }
  return absl::OkStatus();
}

absl::StatusOr<Reader> OpenReader(const SourceOptions& options) {
  const auto& [path, format, keys_path] = options.location;
  if (format ? NeedsPython(*format) : IsParquetFolder(path))
    return OpenInPython(format.value_or(Format::kParquet), options);
  if (std::error_code ignored;
      format
          ? format == Format::kPaddle
          : HasPaddleName(path) || std::filesystem::is_directory(path, ignored))
    return OpenPaddle(options);
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  const absl::StatusOr<absl::string_view> head = file.Peek(64 << 10);
  RETURN_IF_ERROR(Within(path, head.status()));
  if (const std::optional<Format> found = PythonFormatOf(*head)) {
    if (!format && !file.is_gzip()) return OpenInPython(*found, options);
    return Invalid(path, " is ", ToString(*found),
                   format ? "; leave out --format" : " in gzip; unzip it");
  }
  if (const bool is_frozen = absl::StartsWith(*head, frozen::kMagic);
      is_frozen || format == Format::kFrozen) {
    if (is_frozen && file.is_gzip())
      return Invalid(path, " is frozen in gzip; unzip it");
    if (format.value_or(Format::kFrozen) != Format::kFrozen)
      return Invalid(path, " is frozen; leave out --format");
    return OpenFrozen(options);
  }
  RETURN_IF_ERROR(Within(path, RefuseForeign(*head)));
  if (format ? format == Format::kNpy : absl::StartsWith(*head, kNpyMagic))
    return OpenNpy(options);
  return OpenText(options, *head);
}

}  // namespace

uint64_t Reader::FileBytes() const {
  uint64_t total = 0;
  for (const std::string& file : files) {
    std::error_code error;
    const uint64_t size = std::filesystem::file_size(file, error);
    if (!error) total += size;
  }
  return total;
}

absl::StatusOr<Source> Source::Open(const SourceOptions& options) {
  Source source;
  ASSIGN_OR_RETURN(source.reader_, OpenReader(options));
  source.options_ = options;
  if (!options.key_type) source.options_.key_type = source.reader_.key_type;

  const Format format = source.format();
  RETURN_IF_ERROR(KeysPath(options.location, format).status());
  const char* name = ToString(format);
  if (!options.paddle_rule.empty() && format != Format::kPaddle)
    return Invalid("--paddle-rule applies to paddle, not to ", name);
  if (!options.tensor.empty() && !Matches(name, "@(safetensors|torch)"))
    return Invalid(name, " has no tensor to choose");
  if (NeedsPython(format)) {
    if (!options.separator && !options.header) return source;
    return Invalid(name, " has no separator or header to choose");
  }
  const bool numbered = format == Format::kNpy && options.key_column == "none";
  if ((options.separator || options.header ||
       (!options.key_column.empty() && !numbered) ||
       !options.value_columns.empty()) &&
      !Matches(name, "@(csv|tsv|glove)"))
    return Invalid(name, " has no separator, header or columns to choose");
  return source;
}

InputFile::Meter Source::MeterFor(const Progress& progress) const {
  if (!progress) return nullptr;

  // Each file gets a copy of the meter, and they all add to one count.
  return [&progress, total = reader_.FileBytes(),
          done = std::make_shared<uint64_t>()](uint64_t more) {
    progress(*done += more, total);
  };
}

absl::Status Source::CheckAs(KeyType type, const Progress& progress,
                             Contents& contents) const {
  contents = {options_.dim, type};
  RepeatCounter repeats;
  const auto count = [&](Key key, auto) { return repeats.Add(key); };
  RowSink sink = {options_, contents, count, MeterFor(progress)};
  RETURN_IF_ERROR(reader_.read(sink));
  ASSIGN_OR_RETURN(contents.repeated_keys, std::move(repeats).Count());
  return absl::OkStatus();
}

absl::StatusOr<Contents> Source::Check(const Progress& progress) const {
  Contents contents;
  absl::Status first = CheckAs(options_.key_type.value_or(KeyType::kInteger),
                               progress, contents);
  if (first.ok()) return contents;
  if (options_.key_type || !contents.has_other_keys) return first;
  // In a vocabulary "1990" is a word, but a word among numbers may be a damaged
  // key or a row of totals.
  RETURN_IF_ERROR(CheckAs(KeyType::kString, progress, contents));
  if (2 * contents.words >= contents.rows) return contents;
  return Invalid(first.message(),
                 ", and most keys are numbers; pass --key-type string to hash "
                 "them all as they are written, or --key-column if they are "
                 "elsewhere (none, if the file has no key column)");
}

absl::Status Source::Load(const Contents& contents, const PageVisitor& visit,
                          const Progress& progress) const {
  constexpr size_t kPageBytes = 2 << 20;
  const size_t page_rows =
      kPageBytes / (sizeof(Key) + contents.dim * sizeof(float));
  std::vector<Key> keys;
  std::vector<float> rows;
  absl::Status visited;
  const auto add = [&](Key key, std::span<const float> row) {
    if (keys.size() == page_rows) {
      RETURN_IF_ERROR(visited = visit(keys, rows));
      keys.clear();
      rows.clear();
    }
    keys.push_back(key);
    rows.insert(rows.end(), row.begin(), row.end());
    return absl::OkStatus();
  };
  Contents again = {contents.dim, contents.key_type};
  RowSink sink = {options_, again, add, MeterFor(progress)};
  absl::Status read = reader_.read(sink);
  RETURN_IF_ERROR(visited);
  if (read.ok() && again.rows != contents.rows)
    read = Invalid("it has ", again.rows, " rows, and had ", contents.rows);
  if (!read.ok())
    return Within("the input has changed", absl::AbortedError(read.message()));
  return keys.empty() ? absl::OkStatus() : visit(keys, rows);
}

}  // namespace sherwood::formats
