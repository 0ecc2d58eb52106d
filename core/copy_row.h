#pragma once

#include <cstddef>
#include <cstring>

namespace sherwood {

// Copies a row of floats inline. For most rows, calling memcpy costs more than
// the copy does. `from` need not be aligned.
inline void CopyRow(const void* from, size_t dim, float* to) {
  constexpr size_t kStep = 4;
  if (dim == 16) return void(std::memcpy(to, from, 16 * sizeof(float)));
  if (dim < kStep || dim > 32) {
    if (dim > 0) std::memcpy(to, from, dim * sizeof(float));
    return;
  }
  const auto copy = [&](size_t column) {
    std::memcpy(to + column,
                static_cast<const char*>(from) + column * sizeof(float),
                kStep * sizeof(float));
  };
  for (size_t column = 0; column + kStep < dim; column += kStep) {
    copy(column);
    asm("" ::: "memory");  // Or the compiler makes the loop a call again.
  }
  copy(dim - kStep);
}

}  // namespace sherwood
