// Pooling on the CPU. It gives the same bits as the CUDA kernels do.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "absl/status/status.h"
#include "base/width.h"
#include "sherwood/bags.h"

namespace sherwood {

// The most values that a server adds up for one request.
inline constexpr size_t kMaxPooledValues = size_t{1} << 26;

// Checks the bags, and that `value_count` floats are a row for each.
absl::Status CheckBags(const Bags& bags, size_t key_count, size_t value_count,
                       uint32_t dim);

inline size_t BagCount(const Bags& bags, size_t key_count) {
  if (bags.pooling == Pooling::kNone) return key_count;
  return bags.offsets.empty() ? 0 : bags.offsets.size() - 1;
}

// Calls visit(bag, key, scale) for each key in turn, where `scale` is what
// pooling multiplies the key's row by.
template <typename Visit>
void ForEachKey(const Bags& bags, size_t key_count, Visit visit) {
  if (bags.pooling == Pooling::kNone) {
    for (size_t key = 0; key < key_count; ++key) visit(key, key, 1.F);
    return;
  }
  for (size_t bag = 0; bag + 1 < bags.offsets.size(); ++bag) {
    const auto begin = static_cast<size_t>(bags.offsets[bag]);
    const auto end = static_cast<size_t>(bags.offsets[bag + 1]);
    const float share = bags.pooling == Pooling::kMean && end > begin
                            ? 1 / static_cast<float>(end - begin)
                            : 1;
    for (size_t key = begin; key < end; ++key)
      visit(bag, key, bags.weights.empty() ? share : bags.weights[key]);
  }
}

// Turns the sum of a bag's rows into its row of output.
template <typename Width>
void FinishBag(const Bags& bags, size_t bag, Width width, float* sum) {
  const int64_t size = bags.offsets[bag + 1] - bags.offsets[bag];
  if (bags.pooling != Pooling::kMean || size < 2) return;
  const float share = 1 / static_cast<float>(size);
  for (size_t i = 0; i < width; ++i) sum[i] *= share;
}

// Fills `output` with a row for each bag. row_of(i) returns the weights of the
// i-th key, and is called for each key in turn.
template <typename RowOf>
void Pool(const Bags& bags, size_t key_count, RowOf row_of, uint32_t dim,
          std::span<float> output) {
  WithWidth(dim, [&](auto width) {
    if (bags.pooling == Pooling::kNone) {
      for (size_t key = 0; key < key_count; ++key)
        std::memcpy(&output[key * width], row_of(key), width * sizeof(float));
      return;
    }
    for (size_t bag = 0; bag + 1 < bags.offsets.size(); ++bag) {
      float* const sum = &output[bag * width];
      std::fill_n(sum, size_t{width}, 0);
      const int64_t begin = bags.offsets[bag];
      const int64_t end = bags.offsets[bag + 1];
      for (int64_t key = begin; key < end; ++key)
        AddScaled(row_of(key), bags.weights.empty() ? 1 : bags.weights[key],
                  width, sum);
      FinishBag(bags, bag, width, sum);
    }
  });
}

}  // namespace sherwood
