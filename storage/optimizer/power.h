#pragma once

#include <cstdint>

namespace sherwood {

// Raises a base from 0 to 1 to a power. It squares repeatedly, since libm's pow
// differs between machines.
[[gnu::always_inline]] inline double Power(double base, uint32_t exponent) {
  double result = 1;
  // Once base is this small it no longer shows in 1 - result.
  for (; exponent > 0 && base > 0x1p-64; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return exponent > 0 ? 0 : result;
}

}  // namespace sherwood
