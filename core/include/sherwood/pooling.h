#pragma once

#include <cstdint>

namespace sherwood {

// How the rows of a bag of keys become one output row. An empty bag gives
// zeros.
enum class Pooling : uint8_t {
  kNone,  // No bags: one output row for each key.
  kSum,   // The only mode that takes per-key weights.
  kMean,
};

}  // namespace sherwood
