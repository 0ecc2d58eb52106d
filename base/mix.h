#pragma once

#include <cstdint>

namespace sherwood {

// The SplitMix64 finalizer: a bijection in which every input bit moves every
// output bit. Routing and initial values are built on it, so it never changes.
constexpr uint64_t Mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Maps the high bits of `hash` evenly onto [0, size), without a division.
constexpr uint32_t ScaleHash(uint64_t hash, uint32_t size) {
  return static_cast<uint32_t>(((hash >> 32) * size) >> 32);
}

}  // namespace sherwood
