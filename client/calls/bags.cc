#include "client/calls/bags.h"

#include <algorithm>
#include <cstring>

#include "batch/width.h"
#include "core/status.h"

namespace sherwood::internal {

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

void Pool(const Bags& bags, KeyPlan::Places places, size_t key_count,
          const float* rows, uint32_t dim, std::span<float> output) {
  WithWidth(dim, [&](auto width) {
    if (bags.pooling == Pooling::kNone) {
      for (size_t key = 0; key < key_count; ++key)
        std::memcpy(&output[key * width], rows + places[key].value,
                    width * sizeof(float));
      return;
    }
    for (size_t bag = 0; bag + 1 < bags.offsets.size(); ++bag) {
      float* const sum = &output[bag * width];
      std::fill_n(sum, size_t{width}, 0);
      const int64_t begin = bags.offsets[bag];
      const int64_t end = bags.offsets[bag + 1];
      for (int64_t key = begin; key < end; ++key)
        AddScaled(rows + places[key].value,
                  bags.weights.empty() ? 1 : bags.weights[key], width, sum);
      if (bags.pooling != Pooling::kMean || end - begin < 2) continue;
      const float share = 1 / static_cast<float>(end - begin);
      for (size_t i = 0; i < width; ++i) sum[i] *= share;
    }
  });
}

}  // namespace sherwood::internal
