#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/pooled_array.h"
#include "sherwood/key.h"

namespace sherwood {

// A batch of keys with the duplicates removed, in order of slot. A *position*
// is an index into the batch, and an *index* is one into `keys`.
struct RoutedKeys {
  RoutedKeys() = default;
  // At most kMaxCallKeys.
  RoutedKeys(std::span<const Key> batch, uint32_t slots);

  bool has_duplicates() const { return keys.size() < index_of.size(); }
  bool IsFirst(size_t position) const {
    return first_position[index_of[position]] == position;
  }

  PooledArray<Key> keys;
  std::vector<uint32_t> slot_starts;  // [slots + 1] indices.
  PooledArray<uint32_t> index_of;
  PooledArray<uint32_t> first_position;
};

// Whether any key occurs twice. `scratch` carries nothing between calls.
bool HasDuplicates(std::span<const Key> keys, std::vector<uint32_t>& scratch);

}  // namespace sherwood
