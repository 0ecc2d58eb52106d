// tests/python/client/frozen_test.py compares the bytes with PyTorch's.

#include "core/weight_codec.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/support/vectors.h"

namespace sherwood {
namespace {

Floats ThroughCodec(Precision precision, const Floats& weights,
                    bool fits = true) {
  const WeightCodec codec(precision, weights.size());
  std::vector<std::byte> row(codec.bytes());
  EXPECT_EQ(codec.Encode(weights.data(), row.data()), fits);
  Floats decoded(weights.size());
  codec.Decode(row.data(), decoded.data());
  return decoded;
}

TEST(WeightCodec, KeepsWhatATypeCanHold) {
  const Floats weights = {0, -2, 0.375F, 1024, -0x1p-20F};
  for (const Precision precision :
       {Precision::kFloat32, Precision::kFloat16, Precision::kBfloat16})
    EXPECT_EQ(ThroughCodec(precision, weights), weights);
  EXPECT_EQ(ThroughCodec(Precision::kInt8, {-1, 254, 7}), Floats({-1, 254, 7}));
  EXPECT_EQ(ThroughCodec(Precision::kInt8, {0.1F, 0.1F}), Floats({0.1F, 0.1F}));
}

TEST(WeightCodec, Int8IsWithinHalfAStepAndHasTheBitsOfScalarCode) {
  std::mt19937_64 random(1);
  for (uint32_t dim = 1; dim <= 100; ++dim) {
    const Floats weights = RandomFloats(random, dim);
    const WeightCodec codec(Precision::kInt8, dim);
    std::vector<std::byte> row(dim + 8);
    ASSERT_EQ(codec.bytes(), row.size());
    ASSERT_TRUE(codec.Encode(weights.data(), row.data()));
    const auto [low, high] = std::ranges::minmax(weights);
    const float step = (high - low) / 255;
    const Floats decoded = ThroughCodec(Precision::kInt8, weights);
    for (uint32_t i = 0; i < dim; ++i) {
      EXPECT_NEAR(decoded[i], weights[i], step / 2 + 1e-6);
      EXPECT_EQ(decoded[i],
                static_cast<float>(std::to_integer<int>(row[i])) * step + low);
    }
  }
}

TEST(WeightCodec, ClampsWhatIsTooLargeAndSaysSo) {
  constexpr float kMost = std::numeric_limits<float>::max();
  EXPECT_EQ(ThroughCodec(Precision::kFloat16, {65519, 1}), Floats({65504, 1}));
  EXPECT_EQ(ThroughCodec(Precision::kFloat16, {1, -65520}, false),
            Floats({1, -65504}));
  EXPECT_EQ(ThroughCodec(Precision::kFloat32, {kMost}), Floats({kMost}));
  for (const Precision precision : {Precision::kBfloat16, Precision::kInt8}) {
    const Floats decoded = ThroughCodec(precision, {kMost, -kMost}, false);
    EXPECT_TRUE(std::isfinite(decoded[0]) && decoded[0] > 1e37F);
    EXPECT_TRUE(std::isfinite(decoded[1]) && decoded[1] < -1e37F);
  }
}

}  // namespace
}  // namespace sherwood
