// The optimizers' arithmetic. It gives the same bits on every CPU.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "sherwood/key.h"
#include "sherwood/table_config.h"

namespace sherwood {

// How many 4-byte words a row's weights take, and how many of state follow.
constexpr size_t WeightWords(Dtype dtype, uint32_t dim) {
  return dtype == Dtype::kFloat32 ? dim : (dim + 1) / 2;
}
size_t StateWords(const Optimizer& optimizer, uint32_t dim);

void ResetState(const Optimizer& optimizer, uint32_t dim, float* state);

// A 16-bit weight is rounded up or down by chance, so that small steps add up.
// The draw is a function of `noise`, the row's key and the column.
struct Rounding {
  Dtype dtype = Dtype::kFloat32;
  const Key* keys = nullptr;  // One for each row.
  uint64_t noise = 0;
};

// FTRL computes its weights from its state. This says what a step goes on from
// where the two disagree, as after an assign or a change of rate. The other
// optimizers always go on from the weights.
enum class StepFrom : uint8_t { kWeights, kState };

// Steps rows[i], which points at weights and then state, by the i-th row of
// `gradients`. Null rows are passed over. A row that would no longer be finite
// stays as it was; returns how many did.
size_t StepRows(const Optimizer& optimizer, uint32_t dim,
                std::span<float* const> rows, const float* gradients,
                StepFrom from, const Rounding& rounding = {});

}  // namespace sherwood
