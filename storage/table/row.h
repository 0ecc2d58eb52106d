// A row is its metadata, then its weights, then its optimizer's state, all
// aligned to 4 bytes.

#pragma once

#include <cstddef>
#include <cstdint>

namespace sherwood {

struct RowMetadata {
  uint32_t last_write_s;
  uint16_t frequency;   // Occurrences in pushes; it stops at 65,535.
  uint16_t generation;  // For checkpoints; always 0 until there are any.
};
static_assert(sizeof(RowMetadata) == 8);

inline constexpr size_t kCacheLineBytes = 64;

inline RowMetadata& MetadataOf(std::byte* row) { return *reinterpret_cast<RowMetadata*>(row); }
inline float* WeightsOf(std::byte* row) { return reinterpret_cast<float*>(row + sizeof(RowMetadata)); }

// Starts loading the cache lines that hold [data, data + bytes).
inline void Prefetch(const void* data, size_t bytes) {
  const auto first = reinterpret_cast<uintptr_t>(data);
  // A fixed number of steps, so that the loop's end is predicted.
  for (size_t offset = 0; offset < bytes + kCacheLineBytes - 4; offset += kCacheLineBytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may pass the array's end.
    __builtin_prefetch(reinterpret_cast<const void*>(first + (offset < bytes ? offset : bytes - 1)), 0, 3);
  }
}

}  // namespace sherwood
