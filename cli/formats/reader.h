// What the readers of each format take and give.

#pragma once

#include <span>

#include "cli/formats/cells.h"
#include "cli/formats/format.h"
#include "cli/formats/input_file.h"
#include "sherwood/dtype.h"

namespace sherwood::formats {

// Strings are hashed by KeyOf.
enum class KeyType : uint8_t { kInteger, kString };
inline constexpr std::array kKeyTypeNames = {"integer", "string"};

// The flags of `import`. What is not given must be plain from the files.
struct SourceOptions {
  Location location;
  uint32_t dim = 0;
  std::optional<KeyType> key_type;
  std::string paddle_rule;
  std::optional<char> separator;
  std::optional<bool> header;
  std::string key_column;
  std::string value_columns;
  Dtype dtype = Dtype::kFloat32;  // The type that every value must fit.
  std::string tensor;
};

// What reading a source has found.
struct Contents {
  uint32_t dim = 0;
  KeyType key_type = KeyType::kInteger;
  uint64_t rows = 0;
  uint64_t skipped_rows = 0;    // </s>, or those that Paddle had not admitted.
  uint64_t repeated_keys = 0;   // Rows whose key an earlier row has.
  uint64_t words = 0;           // String keys that are not numbers.
  bool has_other_keys = false;  // Reading stopped at a key that is no integer.
  std::string first_key;
  std::vector<float> first_row;
};

// Takes what a reader finds, holds every format to the same rules for keys,
// widths and values, and tallies it in `contents`, which has the keys' type.
struct RowSink {
  // Sets the width, or checks it if it is set. `origin` is as in "the header".
  absl::Status RequireDim(uint64_t dim, const char* origin);
  absl::Status Add(absl::string_view key, std::span<const float> row);

  const SourceOptions& options;
  Contents& contents;
  std::function<absl::Status(Key, std::span<const float> row)> visit;
  InputFile::Meter meter;
  const char* dim_origin = "--dim";
};

// Files, and the one way to read them.
struct Reader {
  // Returns the size of its files on disk.
  uint64_t FileBytes() const;

  Format format = Format::kNpy;
  std::string reading;  // Describes that way to the user.
  std::function<absl::Status(RowSink&)> read;
  std::vector<std::string> files;
  std::optional<KeyType> key_type;  // If the files declare it.
};

absl::StatusOr<Reader> OpenNpy(const SourceOptions& options);
absl::StatusOr<Reader> OpenFrozen(const SourceOptions& options);
absl::StatusOr<Reader> OpenPaddle(const SourceOptions& options);
// Opens word2vec, in text or binary, and GloVe, CSV and TSV. `head` is how the
// file starts.
absl::StatusOr<Reader> OpenText(const SourceOptions& options,
                                absl::string_view head);

absl::StatusOr<Reader> OpenInPython(Format format,
                                    const SourceOptions& options);

// Which of the formats that need Python `head` starts a file of, if any.
std::optional<Format> PythonFormatOf(absl::string_view head);
// Whether `path` is a folder that has Parquet files, as Spark writes.
bool IsParquetFolder(const std::string& path);

// Whether `path` is named as one of Paddle's blocks or parts is.
bool HasPaddleName(const std::string& path);

}  // namespace sherwood::formats
