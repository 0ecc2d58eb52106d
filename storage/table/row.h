// A row is its metadata, then its weights, then its optimizer's state, all
// aligned to 4 bytes.

#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace sherwood {

struct RowMetadata {
  uint32_t last_write_s;
  uint16_t frequency;   // Occurrences in pushes; it stops at 65,535.
  uint16_t generation;  // When it last changed: see ChangeTracker.
};
static_assert(sizeof(RowMetadata) == 8);

inline constexpr size_t kCacheLineBytes = 64;

inline RowMetadata& MetadataOf(std::byte* row) {
  return *reinterpret_cast<RowMetadata*>(row);
}
inline float* WeightsOf(std::byte* row) {
  return reinterpret_cast<float*>(row + sizeof(RowMetadata));
}

// Starts loading cache lines, from the one that holds `data`.
inline void PrefetchLines(const void* data, size_t lines) {
  const auto first = reinterpret_cast<uintptr_t>(data);
  for (size_t line = 0; line < lines; ++line) {
    // In integers, since it may pass the array's end.
    __builtin_prefetch(
        std::bit_cast<const void*>(first + line * kCacheLineBytes), 0, 2);
  }
}

}  // namespace sherwood
