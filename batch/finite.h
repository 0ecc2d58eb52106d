#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "batch/routed_keys.h"
#include "sherwood/dtype.h"

namespace sherwood {

// The type that a table's values must be finite in, and its name for an error.
struct ValueLimit {
  const std::string& table;
  Dtype dtype;
};

// These refuse the first value that is not finite, and name its key and column.
absl::Status CheckFinite(ValueLimit limit, Key key, std::span<const float> row);
absl::Status CheckFinite(std::span<const ValueLimit> limits,
                         const RoutedKeys& routed,
                         std::span<const float> values);

}  // namespace sherwood
