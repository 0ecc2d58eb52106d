#include "core/bags.h"

#include <algorithm>

#include "base/status.h"

namespace sherwood {

absl::Status CheckBags(const Bags& bags, size_t key_count, size_t value_count,
                       uint32_t dim) {
  const auto& [pooling, offsets, weights] = bags;
  if (pooling > Pooling::kMean) return Invalid("unknown pooling");
  if (pooling == Pooling::kNone && !offsets.empty())
    return Invalid("offsets need sum or mean pooling");
  if (!weights.empty() && pooling != Pooling::kSum)
    return Invalid("weights need sum pooling");
  if (!weights.empty() && weights.size() != key_count)
    return Invalid("there are ", weights.size(), " weights for ", key_count,
                   " keys");
  if (pooling != Pooling::kNone && (key_count > 0 || !offsets.empty())) {
    if (offsets.empty() || offsets.front() != 0 ||
        offsets.back() != static_cast<int64_t>(key_count) ||
        !std::ranges::is_sorted(offsets)) {
      return Invalid(
          "offsets must start at 0, never decrease and end at the number of "
          "keys, ",
          key_count);
    }
  }
  const size_t rows = BagCount(bags, key_count);
  if (value_count != rows * dim) {
    return Invalid(rows, pooling == Pooling::kNone ? " keys" : " bags",
                   " of dim ", dim, " need ", rows * dim, " floats, not ",
                   value_count);
  }
  return absl::OkStatus();
}

}  // namespace sherwood
