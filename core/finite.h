#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>

#include "core/merged_write.h"
#include "core/settings.h"
#include "core/status.h"
#include "sherwood/key.h"

namespace sherwood {

// The least magnitude that rounds to infinity.
constexpr float OverflowOf(Dtype dtype) {
  if (dtype == Dtype::kFloat32) return INFINITY;
  return dtype == Dtype::kFloat16 ? 65520 : 0x1.ffp127F;
}

// Refuses what is not finite as a `dtype`. There are `dim` values for each key.
inline absl::Status CheckFinite(const std::string& table,
                                std::span<const Key> keys,
                                std::span<const float> rows, uint32_t dim,
                                Dtype dtype = Dtype::kFloat32) {
  // Only a magnitude that overflows carries into the sign. This vectorizes.
  const uint32_t slack =
      (1U << 31) - std::bit_cast<uint32_t>(OverflowOf(dtype));
  const auto carry = [slack](float value) {
    return (std::bit_cast<uint32_t>(value) & 0x7fffffff) + slack;
  };
  uint32_t carries = 0;
  for (const float value : rows) carries |= carry(value);
  if (carries >> 31 == 0) return absl::OkStatus();

  const auto bad = std::ranges::find_if(
      rows, [&](float value) { return carry(value) >> 31 != 0; });
  const size_t index = bad - rows.begin();
  std::string what = std::isnan(*bad) ? "NaN" : "infinite";
  if (std::isfinite(*bad))
    what = absl::StrCat(ToString(*bad), ", too large for ", ToString(dtype));
  return Invalid("table '", table, "', key ", keys[index / dim], ": column ",
                 index % dim, " is ", what);
}

// Gradients stay fp32, and only an assign's values are narrowed.
inline absl::Status CheckFinite(const TableConfig& config, WriteKind kind,
                                std::span<const Key> keys,
                                const float* values) {
  if (kind != WriteKind::kPush && kind != WriteKind::kAssign)
    return absl::OkStatus();
  return CheckFinite(config.name, keys, {values, keys.size() * config.dim},
                     config.dim,
                     kind == WriteKind::kPush ? Dtype::kFloat32 : config.dtype);
}

}  // namespace sherwood
