// Pooling on the CPU. It gives the same bits as the CUDA kernels do.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "batch/key_plan.h"
#include "sherwood/table.h"

namespace sherwood::internal {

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

// Fills `output` from the rows of a plan's routed keys.
void Pool(const Bags& bags, KeyPlan::Places places, size_t key_count,
          const float* rows, uint32_t dim, std::span<float> output);

}  // namespace sherwood::internal
