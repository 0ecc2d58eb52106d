#pragma once

#include <numeric>
#include <random>
#include <vector>

#include "sherwood/key.h"

namespace sherwood {

using Keys = std::vector<Key>;
using Floats = std::vector<float>;

inline Keys Range(size_t count, Key first = 0) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

inline Floats RandomFloats(std::mt19937_64& random, size_t count) {
  Floats values(count);
  for (float& value : values)
    value = static_cast<float>(random() >> 40) * 0x1p-23F - 1;
  return values;
}

}  // namespace sherwood
