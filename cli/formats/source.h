#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/formats/dialect.h"
#include "cli/formats/format.h"
#include "cli/formats/paddle_reader.h"
#include "sherwood/key.h"

namespace sherwood::formats {

enum class KeyType : uint8_t {
  kInteger,
  kString,  // Hashed with KeyOf.
};

// In the order of the enum.
inline constexpr std::array<const char*, 2> kKeyTypeNames = {"integer",
                                                             "string"};

inline const char* ToString(KeyType type) {
  return kKeyTypeNames[static_cast<size_t>(type)];
}

// What is not given is worked out from the files.
struct SourceOptions {
  Location location;
  uint32_t dim = 0;
  std::optional<KeyType> key_type;
  std::optional<PaddleRule> paddle_rule;
};

// What reading a source to its end has found.
struct Contents {
  uint32_t dim = 0;
  KeyType key_type = KeyType::kInteger;
  uint64_t rows = 0;          // A key that is repeated counts each time.
  uint64_t skipped_rows = 0;  // That Paddle had not admitted.
};

// The files that hold a table's rows. They are read twice, in bounded memory,
// so that a caller can know them to be sound before it changes anything.
//
// Bad files and options fail with INVALID_ARGUMENT, naming the file and line.
class Source {
 public:
  using Progress = std::function<void(uint64_t done_bytes, uint64_t bytes)>;
  using PageVisitor = std::function<absl::Status(std::span<const Key> keys,
                                                 std::span<const float> rows)>;

  // Finds the files, and their format.
  static absl::StatusOr<Source> Open(const SourceOptions& options);

  Format format() const { return format_; }

  absl::StatusOr<Contents> Check(const Progress& progress = nullptr) const;

  // Gives `visit` the rows in order, a few megabytes at a time, and stops with
  // its failure. Fails with ABORTED if the files are not as Check found them.
  absl::Status Load(const Contents& contents, const PageVisitor& visit,
                    const Progress& progress = nullptr) const;

 private:
  explicit Source(SourceOptions options) : options_(std::move(options)) {}

  absl::Status FindFiles();
  InputFile::Meter MeterFor(const Progress& progress) const;
  absl::Status Read(RowSink& sink) const;
  absl::Status ExplainMixedKeys() const;

  SourceOptions options_;
  Format format_ = Format::kNpy;
  Dialect dialect_;                 // Of the text formats.
  std::vector<std::string> files_;  // For NumPy, the keys and then the values.
};

}  // namespace sherwood::formats
