#include "batch/finite.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/status.h"
#include "core/settings.h"

namespace sherwood {
namespace {

// The least magnitude that rounds to infinity.
constexpr float OverflowOf(Dtype dtype) {
  if (dtype == Dtype::kFloat32) return INFINITY;
  return dtype == Dtype::kFloat16 ? 65520 : 0x1.ffp127F;
}

// Only a magnitude that overflows carries into the sign. This vectorizes.
bool AreBelow(float overflow, std::span<const float> values) {
  const uint32_t slack = (1U << 31) - std::bit_cast<uint32_t>(overflow);
  uint32_t carries = 0;
#pragma GCC unroll 4
  for (const float value : values)
    carries |= (std::bit_cast<uint32_t>(value) & 0x7fffffff) + slack;
  return carries >> 31 == 0;
}

}  // namespace

absl::Status CheckFinite(ValueLimit limit, Key key,
                         std::span<const float> row) {
  const float overflow = OverflowOf(limit.dtype);
  if (AreBelow(overflow, row)) return absl::OkStatus();
  const auto bad = std::ranges::find_if_not(
      row, [&](float value) { return std::abs(value) < overflow; });
  std::string what = std::isnan(*bad) ? "NaN" : "infinite";
  if (std::isfinite(*bad))
    what =
        absl::StrCat(ToString(*bad), ", too large for ", ToString(limit.dtype));
  return Invalid("table '", limit.table, "', key ", key, ": column ",
                 bad - row.begin(), " is ", what);
}

absl::Status CheckFinite(std::span<const ValueLimit> limits,
                         const RoutedKeys& routed,
                         std::span<const float> values) {
  float least = INFINITY;
  for (const ValueLimit& limit : limits)
    least = std::min(least, OverflowOf(limit.dtype));
  if (AreBelow(least, values)) return absl::OkStatus();
  for (size_t i = 0; i < routed.keys.size(); ++i) {
    const size_t width = routed.widths[routed.tables[i]];
    RETURN_IF_ERROR(CheckFinite(limits[routed.tables[i]], routed.keys[i],
                                values.first(width)));
    values = values.subspan(width);
  }
  return absl::OkStatus();
}

}  // namespace sherwood
