#include "core/weight_codec.h"

#include <algorithm>
#include <span>

namespace sherwood {

bool WeightCodec::Encode(const float* weights, std::byte* row) const {
  if (precision_ == Precision::kInt8) return Quantize(weights, row);
  Narrow(dtype(), {weights, dim_}, row);
  if (precision_ == Precision::kFloat32) return true;
  return WithHalf(dtype(), [&]<typename Half>(Half) {
    uint16_t clamped = 0;
    for (uint16_t& half : std::span(reinterpret_cast<uint16_t*>(row), dim_)) {
      const uint16_t excess = IsInfinite<Half>(half) ? 1 : 0;
      half -= excess;  // The largest finite value comes just before infinity.
      clamped |= excess;
    }
    return clamped == 0;
  });
}

// The arithmetic is that of PyTorch's embedding_bag_byte_prepack, so the bytes
// are the same.
bool WeightCodec::Quantize(const float* weights, std::byte* row) const {
  constexpr float kLargest = 0x1p126F;  // A row's range must be finite too.
  constexpr float kRounder = 0x1p23F;   // A float this large has no fraction.
  const auto [low, high] = std::ranges::minmax(std::span(weights, dim_));
  const float least = std::clamp(low, -kLargest, kLargest);
  const float range = std::clamp(high, -kLargest, kLargest) - least;
  const float steps_per_unit = 255 / (range + 1e-8F);
  for (uint32_t i = 0, dim = dim_; i < dim; ++i) {
    const float above = std::min(std::max(weights[i] - least, 0.F), range);
    row[i] = static_cast<std::byte>(
        std::bit_cast<uint32_t>(above * steps_per_unit + kRounder));
  }
  const Scale scale = {range / 255, least};
  std::memcpy(row + dim_, &scale, sizeof(scale));
  return -kLargest <= low && high <= kLargest;
}

}  // namespace sherwood
