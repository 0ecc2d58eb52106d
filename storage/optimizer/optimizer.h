// The optimizers' arithmetic. It gives the same bits on every CPU.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "sherwood/table_config.h"

namespace sherwood {

// How many 4-byte words a row's weights take, and how many of state follow.
constexpr size_t WeightWords(Dtype dtype, uint32_t dim) {
  return dtype == Dtype::kFloat32 ? dim : (dim + 1) / 2;
}
template <typename Settings>
constexpr size_t StateWordsOf(size_t dim) {
  if (std::is_same_v<Settings, Sgd>) return 0;
  if (std::is_same_v<Settings, RowwiseAdagrad>) return 1;
  if (std::is_same_v<Settings, Adagrad>) return dim;
  return 2 * dim + (std::is_same_v<Settings, Adam> ? 1 : 0);
}
size_t StateWords(const Optimizer& optimizer, uint32_t dim);

void ResetState(const Optimizer& optimizer, uint32_t dim, float* state);

// FTRL computes its weights from its state. This says what a step goes on from
// where the two disagree, as after an assign or a change of rate. The other
// optimizers always go on from the weights.
enum class StepFrom : uint8_t { kWeights, kState };

struct RowStep {
  const Optimizer* optimizer;
  float* weights;  // They are pairs of halves, for a 16-bit type.
  float* state;
  const float* gradient;
  // A 16-bit weight is rounded up or down by chance, so that small steps add
  // up. The draw is a function of `noise` and the column.
  uint64_t noise;
  uint32_t dim;
  StepFrom from;
};

// Takes the steps of up to 64 rows. A row that would no longer be finite stays
// as it was, and has its bit set in the result.
using StepKernel = uint64_t (*)(std::span<const RowStep> steps);

// Returns the kernel for this CPU and this kind of optimizer.
StepKernel KernelFor(const Optimizer& optimizer, Dtype dtype, uint32_t dim);

}  // namespace sherwood
