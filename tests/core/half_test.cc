#include "core/half.h"

#include <gtest/gtest.h>

#include <cmath>

#include "batch/finite.h"
#include "tests/support/status_matchers.h"

namespace sherwood {
namespace {

// From the definition of the format, in doubles. Infinity's bits give the power
// of two where the next value would be.
template <typename Half>
double ValueOf(uint32_t bits) {
  const int digits = 23 - Half::kSpareBits;
  const int bias = (1 << (14 - digits)) - 1;
  const auto exponent = static_cast<int>(bits >> digits);
  const double fraction = std::ldexp(bits & ((1 << digits) - 1), -digits);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                       : std::ldexp(1 + fraction, exponent - bias);
}

template <typename Half>
class HalfTest : public testing::Test {};
using Halves = testing::Types<Float16, Bfloat16>;
TYPED_TEST_SUITE(HalfTest, Halves);

TYPED_TEST(HalfTest, EveryValueWidensExactlyAndEveryBoundaryRoundsRight) {
  using Half = TypeParam;
  for (uint32_t bits = 0; bits < Half::kInfinity; ++bits) {
    const auto value = static_cast<float>(ValueOf<Half>(bits));
    const auto tie =
        static_cast<float>((ValueOf<Half>(bits) + ValueOf<Half>(bits + 1)) / 2);
    ASSERT_EQ(Half::Widen(bits), value);
    ASSERT_EQ(Half::Widen(bits | 0x8000), -value);
    ASSERT_EQ(RoundToNearest<Half>(-value), bits | 0x8000);
    ASSERT_EQ(RoundToNearest<Half>(tie), bits + bits % 2);
    ASSERT_EQ(RoundToNearest<Half>(std::nextafter(tie, 0.F)), bits);
    ASSERT_EQ(RoundToNearest<Half>(std::nextafter(tie, INFINITY)), bits + 1);
    ASSERT_EQ(RoundByChance<Half>(value, UINT32_MAX), bits);
    ASSERT_EQ(RoundByChance<Half>(tie, 0x7fffffff), bits);
    ASSERT_EQ(RoundByChance<Half>(tie, 0x80000000), bits + 1);
  }
  for (const float bad : {INFINITY, -INFINITY, NAN, 3.4e38F})
    EXPECT_TRUE(IsInfinite<Half>(RoundToNearest<Half>(bad)));
}

TEST(Half, WhatIsNotFiniteStaysSoWhenWidened) {
  for (const uint16_t half : {0x7c00, 0xfc00, 0x7c01, 0x7fff})
    EXPECT_FALSE(std::isfinite(Float16::Widen(half)));
  for (const uint16_t half : {0x7f80, 0xff80, 0x7f81, 0x7fff})
    EXPECT_FALSE(std::isfinite(Bfloat16::Widen(half)));
}

TEST(Finite, AgreesWithRoundingOnWhatOverflows) {
  const Key key = 7;
  for (const Dtype dtype : {Dtype::kFloat16, Dtype::kBfloat16}) {
    const float overflow = dtype == Dtype::kFloat16 ? 65520 : 0x1.ffp127F;
    const float values[] = {-std::nextafter(overflow, 0.F), -overflow};
    uint16_t halves[2];
    Narrow(dtype, values, halves);
    WithHalf(dtype, [&]<typename Half>(Half) {
      EXPECT_FALSE(IsInfinite<Half>(halves[0]));
      EXPECT_TRUE(IsInfinite<Half>(halves[1]));
    });
    Must(CheckFinite({"t", dtype}, key, {values, 1}));
    EXPECT_FAILS(CheckFinite({"t", dtype}, key, values), kInvalidArgument,
                 "key 7: column 1 is -");
  }
}

}  // namespace
}  // namespace sherwood
