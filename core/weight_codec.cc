#include "core/weight_codec.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <span>

namespace sherwood {
namespace {

[[gnu::always_inline]] inline void ScaleCodes(const std::byte* __restrict codes,
                                              size_t count, float step,
                                              float least,
                                              float* __restrict weights) {
  for (size_t i = 0; i < count; ++i)
    weights[i] =
        static_cast<float>(std::to_integer<int>(codes[i])) * step + least;
}

#ifdef __x86_64__
// A compiler widens bytes in two steps, and AVX2 can do it in one.
[[gnu::target("avx2")]] void ScaleCodesWithAvx2(const std::byte* codes,
                                                size_t count, float step,
                                                float least, float* weights) {
  size_t i = 0;
#pragma GCC unroll 4
  for (; i < count / 8 * 8; i += 8) {
    const __m256 eight =
        _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(codes + i)));
    _mm256_storeu_ps(weights + i, eight * step + least);
  }
  ScaleCodes(codes + i, count % 8, step, least, weights + i);
}
#endif

}  // namespace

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
  // std::minmax branches on each pair of weights, and mispredicts half.
  float low = weights[0], high = low;
  for (const float weight : std::span(weights, dim_)) {
    low = std::min(low, weight);
    high = std::max(high, weight);
  }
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

void WeightCodec::Dequantize(const std::byte* row, float* weights) const {
  Scale scale;
  std::memcpy(&scale, row + dim_, sizeof(scale));
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return ScaleCodesWithAvx2(row, dim_, scale.step, scale.least, weights);
#endif
  ScaleCodes(row, dim_, scale.step, scale.least, weights);
}

}  // namespace sherwood
