#pragma once

#include <cstddef>
#include <type_traits>

namespace sherwood {

// Calls body(width), with a constant if the width is a common one. A loop over
// a row then needs no counter, which for a narrow row is most of its cost.
template <typename Body>
void WithWidth(size_t width, Body body) {
  if (width == 8) return body(std::integral_constant<size_t, 8>());
  if (width == 16) return body(std::integral_constant<size_t, 16>());
  if (width == 32) return body(std::integral_constant<size_t, 32>());
  body(width);
}

template <typename Width>
void SetScaled(const float* __restrict row, float scale, Width width,
               float* __restrict result) {
  for (size_t i = 0; i < width; ++i) result[i] = row[i] * scale;
}

template <typename Width>
void AddScaled(const float* __restrict row, float scale, Width width,
               float* __restrict sum) {
  for (size_t i = 0; i < width; ++i) sum[i] += row[i] * scale;
}

}  // namespace sherwood
