#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sherwood/key.h"

namespace example {

inline constexpr size_t kIntegerColumns = 13;
inline constexpr size_t kFeatures = kIntegerColumns + 26;

struct Impression {
  bool clicked;
  // A key for each column and value. Integers above 2 share the bucket
  // floor(ln(x)^2), and an empty cell is a value like any other.
  std::array<sherwood::Key, kFeatures> keys;
};

// Reads a log in Criteo's format: a label, 13 integers and 26 categories a
// line. It may be gzipped, have tabs, commas or semicolons, a header and titles
// above it, a leading Id column, a separator at each line's end, quotes, any
// line ending and a byte order mark. A line that is wrong is an error that
// gives its number.
absl::StatusOr<std::vector<Impression>> ReadClickLog(const std::string& path);

}  // namespace example
