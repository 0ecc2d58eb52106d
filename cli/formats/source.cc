#include "cli/formats/source.h"

#include <filesystem>
#include <memory>

#include "cli/formats/line_reader.h"
#include "cli/formats/npy_header.h"
#include "cli/formats/npy_reader.h"
#include "cli/formats/text_reader.h"
#include "core/limits.h"
#include "core/status.h"

namespace sherwood::formats {
namespace {

constexpr size_t kDialectSampleLines = 32;
constexpr size_t kPageBytes = 2 << 20;

// Empty for text, whose format takes a closer look.
absl::StatusOr<std::optional<Format>> DetectFormat(const std::string& path) {
  std::error_code ignored;
  if (HasPaddleName(path) || std::filesystem::is_directory(path, ignored))
    return Format::kPaddle;
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  std::string magic(kNpyMagic.size(), '\0');
  file.Read(magic).IgnoreError();  // The reader says it better, with the line.
  if (magic == kNpyMagic) return Format::kNpy;
  if (magic.starts_with("PK\3\4"))
    return Invalid(path, " is a zip archive, such as .npz; unzip it first");
  return std::nullopt;
}

absl::StatusOr<Key> ReadKey(absl::string_view text, KeyType type) {
  if (type == KeyType::kString) return KeyOf({text.data(), text.size()});
  if (const std::optional<Key> key = ParseIntegerKey(text)) return *key;
  return Invalid("the key ", Excerpt(text), " is not a 64-bit integer");
}

// Decides once for a whole source, so that in a vocabulary "1990" is a word.
class KeyCensus {
 public:
  void Add(absl::string_view key) {
    ++keys_;
    if (ParseIntegerKey(key)) {
      ++integers_;
    } else if (ParseFloat(key)) {
      ++other_numbers_;
    }
  }

  // Empty if most keys are numbers and yet not all are integers. That is more
  // often a damaged key, or no key column, than a reason to hash them all.
  std::optional<KeyType> Verdict() const {
    if (integers_ == keys_) return KeyType::kInteger;
    if (integers_ + other_numbers_ <= keys_ / 2) return KeyType::kString;
    return std::nullopt;
  }

 private:
  uint64_t keys_ = 0;
  uint64_t integers_ = 0;
  uint64_t other_numbers_ = 0;
};

}  // namespace

absl::StatusOr<Source> Source::Open(const SourceOptions& options) {
  if (options.dim > kMaxDim)
    return Invalid("dim must be from 1 to ", kMaxDim, ", not ", options.dim);
  Source source(options);
  RETURN_IF_ERROR(source.FindFiles());
  if (options.paddle_rule && source.format_ != Format::kPaddle) {
    return Invalid("--paddle-rule applies to paddle, not to ",
                   ToString(source.format_));
  }
  return source;
}

absl::Status Source::FindFiles() {
  const Location& location = options_.location;
  std::optional<Format> format = location.format;
  if (!format) {
    ASSIGN_OR_RETURN(format, DetectFormat(location.path));
  }
  if (format && (format == Format::kNpy || format == Format::kPaddle)) {
    format_ = *format;
  } else {
    dialect_ =
        DetectDialect(FirstLines(location.path, kDialectSampleLines), format);
    format_ = dialect_.format;
  }

  ASSIGN_OR_RETURN(const std::string keys_path, KeysPath(location, format_));
  if (format_ == Format::kPaddle) {
    ASSIGN_OR_RETURN(files_, ListPaddleFiles(location.path));
  } else if (format_ != Format::kNpy) {
    files_ = {location.path};
  } else if (std::error_code ignored;
             std::filesystem::exists(keys_path, ignored)) {
    files_ = {keys_path, location.path};
  } else {
    return Invalid("there is no ", keys_path, "; pass --keys with the file of ",
                   "keys that goes with ", location.path);
  }
  return absl::OkStatus();
}

InputFile::Meter Source::MeterFor(const Progress& progress) const {
  if (!progress) return nullptr;
  uint64_t total = 0;
  for (const std::string& file : files_) {
    std::error_code error;
    const uint64_t size = std::filesystem::file_size(file, error);
    if (!error) total += size;
  }
  // Each file gets a copy of the meter, and they all add to one count.
  return [&progress, total, done = std::make_shared<uint64_t>()](
             uint64_t more) { progress(*done += more, total); };
}

absl::Status Source::Read(RowSink& sink) const {
  if (format_ == Format::kNpy) return ReadNpy(files_[0], files_[1], sink);
  if (format_ != Format::kPaddle) return ReadText(files_[0], dialect_, sink);
  for (const std::string& file : files_)
    RETURN_IF_ERROR(ReadPaddle(file, options_.paddle_rule, sink));
  return absl::OkStatus();
}

absl::StatusOr<Contents> Source::Check(const Progress& progress) const {
  KeyCensus census;
  const auto check = [&](absl::string_view key, std::span<const float>) {
    if (options_.key_type) return ReadKey(key, *options_.key_type).status();
    census.Add(key);
    return absl::OkStatus();
  };
  RowSink sink(options_.dim, check, MeterFor(progress));
  RETURN_IF_ERROR(Read(sink));
  if (sink.dim() == 0)
    return Invalid(options_.location.path, " has no rows, and so no width");
  const std::optional<KeyType> key_type =
      options_.key_type ? options_.key_type : census.Verdict();
  if (!key_type) return ExplainMixedKeys();
  return Contents{sink.dim(), *key_type, sink.rows(), sink.skipped_rows()};
}

// Reads as far as the first key that is no integer, to say where that is.
absl::Status Source::ExplainMixedKeys() const {
  RowSink sink(options_.dim, [](absl::string_view key, std::span<const float>) {
    return ReadKey(key, KeyType::kInteger).status();
  });
  return Invalid(Read(sink).message(),
                 ", though most keys are numbers; correct it, or pass "
                 "--key-type string to hash them all");
}

absl::Status Source::Load(const Contents& contents, const PageVisitor& visit,
                          const Progress& progress) const {
  const size_t page_rows =
      kPageBytes / (sizeof(Key) + contents.dim * sizeof(float));
  std::vector<Key> keys;
  std::vector<float> rows;
  absl::Status visited;
  const auto add = [&](absl::string_view key, std::span<const float> row) {
    if (keys.size() == page_rows) {
      RETURN_IF_ERROR(visited = visit(keys, rows));
      keys.clear();
      rows.clear();
    }
    ASSIGN_OR_RETURN(keys.emplace_back(), ReadKey(key, contents.key_type));
    rows.insert(rows.end(), row.begin(), row.end());
    return absl::OkStatus();
  };
  RowSink sink(contents.dim, add, MeterFor(progress));
  absl::Status read = Read(sink);
  RETURN_IF_ERROR(visited);
  if (read.ok() && sink.rows() != contents.rows)
    read = Invalid("it has ", sink.rows(), " rows, and had ", contents.rows);
  if (!read.ok()) {
    return absl::AbortedError(absl::StrCat(
        "the input has changed since it was checked: ", read.message()));
  }
  return keys.empty() ? absl::OkStatus() : visit(keys, rows);
}

}  // namespace sherwood::formats
