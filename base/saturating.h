#pragma once

#include <cstdint>

namespace sherwood {

// Returns a - b, or 0 where that would be negative.
constexpr uint64_t SaturatingSub(uint64_t a, uint64_t b) {
  return a > b ? a - b : 0;
}

}  // namespace sherwood
