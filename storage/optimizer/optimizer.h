// The optimizers' arithmetic. It gives the same bits on every CPU.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "sherwood/table_config.h"

namespace sherwood {

// How many 4-byte words of state follow a row's weights.
size_t StateWords(const Optimizer& optimizer, uint32_t dim);

void ResetState(const Optimizer& optimizer, uint32_t dim, float* state);

// Steps rows[i], which points at weights and then state, by the i-th row of
// `gradients`. Null rows are passed over. A row that would no longer be finite
// stays as it was; returns how many did.
size_t StepRows(const Optimizer& optimizer, uint32_t dim,
                std::span<float* const> rows, const float* gradients);

}  // namespace sherwood
