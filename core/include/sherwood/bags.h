#pragma once

#include <cstdint>
#include <span>

#include "sherwood/pooling.h"

namespace sherwood {

// Groups a call's keys into bags, each with one row of output or of gradient.
// Bag i is keys[offsets[i]] up to keys[offsets[i + 1]].
struct Bags {
  Pooling pooling = Pooling::kNone;
  // There is one more offset than there are bags. They start at 0, never
  // decrease and end at the number of keys. With kNone there are none.
  std::span<const int64_t> offsets;
  std::span<const float> weights;  // One for each key, or empty.
};

}  // namespace sherwood
