#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace sherwood {

inline constexpr size_t kCacheLineBytes = 64;

// Starts loading the cache line that holds data[offset], which need not exist.
inline void Prefetch(const void* data, size_t offset = 0) {
  __builtin_prefetch(
      std::bit_cast<const void*>(reinterpret_cast<uintptr_t>(data) + offset));
  // Without this, GCC takes a function that only prefetches for one that does
  // nothing.
  asm volatile("");
}

// Prefetches a range of bytes. The loop takes the same number of steps wherever
// they start, so it is predicted.
inline void PrefetchBytes(const void* data, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kCacheLineBytes)
    Prefetch(data, offset);
  Prefetch(data, bytes - 1);
}

// Prefetches just the start of a wide row, since the processor's own prefetcher
// catches on.
inline void PrefetchRow(const void* row, size_t bytes) {
  PrefetchBytes(row, std::min(bytes, 5 * kCacheLineBytes));
}

}  // namespace sherwood
