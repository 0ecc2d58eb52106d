#pragma once

#include <cstddef>
#include <cstring>

namespace sherwood {

// For most rows, calling memcpy costs more than the copy does.
inline void CopyRow(const float* from, size_t dim, float* to) {
  constexpr size_t kStep = 4;
  if (dim < kStep || dim > 32) {
    if (dim > 0) std::memcpy(to, from, dim * sizeof(float));
    return;
  }
  for (size_t i = 0; i + kStep < dim; i += kStep) {
    std::memcpy(to + i, from + i, kStep * sizeof(float));
    asm("" ::: "memory");  // Or the compiler makes the loop a call again.
  }
  std::memcpy(to + dim - kStep, from + dim - kStep, kStep * sizeof(float));
}

}  // namespace sherwood
