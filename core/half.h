// Converts fp32 to and from the two 16-bit types, with the same bits on every
// CPU. None of this branches or makes a subnormal float, so loops over it
// vectorize, and the caller's floating-point mode does not show.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "sherwood/dtype.h"

namespace sherwood {

// A type's magnitudes in fixed point: the high bits of Scaled(x) are those of
// the nearest value below x, and the low kSpareBits say how far x is from it.
struct Float16 {
  static constexpr int kSpareBits = 13;
  static constexpr uint32_t kInfinity = 0x7c00;

  static uint32_t Scaled(uint32_t magnitude) {
    const float small =
        std::bit_cast<float>(std::min(magnitude, kLeastNormal)) * 0x1p37F;
    const auto whole = static_cast<int32_t>(small);
    // The last bit marks what was cut off, so that no near tie becomes a tie.
    const uint32_t low = whole | (static_cast<float>(whole) != small ? 1 : 0);
    return low + (std::max(magnitude, kLeastNormal) - kLeastNormal);
  }

  static float Widen(uint16_t half) {
    const int32_t magnitude = half & 0x7fff;
    const int32_t low = std::min(magnitude, 0x400);
    const uint32_t bits =
        std::bit_cast<uint32_t>(static_cast<float>(low) * 0x1p-24F) +
        ((magnitude - low) << kSpareBits);
    const uint32_t not_finite =
        magnitude >= int32_t{kInfinity} ? 0x7f800000 : 0;
    return std::bit_cast<float>(bits | not_finite | (half & 0x8000U) << 16);
  }

 private:
  static constexpr uint32_t kLeastNormal = std::bit_cast<uint32_t>(0x1p-14F);
};

struct Bfloat16 {
  static constexpr int kSpareBits = 16;
  static constexpr uint32_t kInfinity = 0x7f80;

  static uint32_t Scaled(uint32_t magnitude) { return magnitude; }
  static float Widen(uint16_t half) {
    return std::bit_cast<float>(uint32_t{half} << 16);
  }
};

// Rounds away from zero if the spare bits carry once bias(scaled) is added.
// What is too large, or NaN, becomes infinity.
template <typename Half, typename Bias>
[[gnu::always_inline]] inline uint16_t RoundWith(float value, Bias bias) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t scaled = Half::Scaled(bits & 0x7fffffff);
  const uint32_t rounded = (scaled + bias(scaled)) >> Half::kSpareBits;
  return static_cast<uint16_t>(std::min(rounded, uint32_t{Half::kInfinity}) |
                               (bits >> 16 & 0x8000));
}

// Rounds to the nearest value, and a tie to the even one.
template <typename Half>
uint16_t RoundToNearest(float value) {
  return RoundWith<Half>(value, [](uint32_t scaled) {
    return (1U << (Half::kSpareBits - 1)) - 1 +
           (scaled >> Half::kSpareBits & 1);
  });
}

// Rounds up or down, so that the mean over all values of `noise` is `value`.
template <typename Half>
uint16_t RoundByChance(float value, uint32_t noise) {
  return RoundWith<Half>(
      value, [=](uint32_t) { return noise >> (32 - Half::kSpareBits); });
}

template <typename Half>
bool IsInfinite(uint16_t half) {
  return (half & 0x7fff) == Half::kInfinity;
}

// Returns body(Float16()) or body(Bfloat16()).
template <typename Body>
auto WithHalf(Dtype dtype, Body body) {
  return dtype == Dtype::kFloat16 ? body(Float16()) : body(Bfloat16());
}

constexpr size_t BytesOf(Dtype dtype) {
  return dtype == Dtype::kFloat32 ? 4 : 2;
}

// These convert between floats and an array of any `dtype`, and round to the
// nearest.
void Narrow(Dtype dtype, std::span<const float> from, void* to);
void Widen(Dtype dtype, const void* from, std::span<float> to);

}  // namespace sherwood
