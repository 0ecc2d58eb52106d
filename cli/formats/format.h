// The kinds of file that hold rows. docs/import-export.md describes each.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace sherwood::formats {

enum class Format : uint8_t {
  kNpy,
  kWord2vec,
  kGlove,
  kCsv,
  kTsv,
  kParquet,
  kSafetensors,
  kTorch,
  kFrozen,
  kPaddle
};

// In the order of the enum.
inline constexpr std::array<const char*, 10> kFormatNames = {
    "npy",     "word2vec",    "glove", "csv",    "tsv",
    "parquet", "safetensors", "torch", "frozen", "paddle"};

inline constexpr size_t kWritableFormats = 9;  // All but the last.

inline const char* ToString(Format format) {
  return kFormatNames[static_cast<size_t>(format)];
}

// Whether a converter reads and writes it. The Python package has an extra of
// each such name.
inline bool NeedsPython(Format format) {
  return format >= Format::kParquet && format <= Format::kTorch;
}

// Where rows are, or are to go.
struct Location {
  std::string path;
  std::optional<Format> format;  // Worked out if not given.
  std::string keys_path;         // For NumPy. Beside `path` if not given.
};

// Returns the file of keys that goes with `location`: "a.keys.npy" for "a.npy",
// unless it names another. It is empty for the formats that have none.
absl::StatusOr<std::string> KeysPath(const Location& location, Format format);

// Returns the format that a file's name implies, leaving aside ".gz".
std::optional<Format> FormatOfName(const std::string& path);

}  // namespace sherwood::formats
