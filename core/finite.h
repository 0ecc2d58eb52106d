#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>

#include "core/status.h"
#include "sherwood/key.h"

namespace sherwood {

// Refuses NaN and infinity in `rows`, which has `dim` values for each key.
inline absl::Status CheckFinite(const std::string& table,
                                std::span<const Key> keys,
                                std::span<const float> rows, uint32_t dim) {
  // Only an exponent of all ones carries into the sign. This loop vectorizes.
  uint32_t carries = 0;
  for (const float value : rows)
    carries |= (std::bit_cast<uint32_t>(value) & 0x7f800000) + 0x00800000;
  if (carries >> 31 == 0) return absl::OkStatus();
  const auto bad = std::ranges::find_if(
      rows, [](float value) { return !std::isfinite(value); });
  const size_t index = bad - rows.begin();
  return Invalid("table '", table, "', key ", keys[index / dim], ": column ",
                 index % dim, " is ", std::isnan(*bad) ? "NaN" : "infinite");
}

}  // namespace sherwood
