#pragma once

#include <algorithm>

#include "core/machine.h"
#include "storage/memory/row_memory.h"

namespace sherwood {

// How many keys the reading of a checkpoint may keep in memory. They may take
// half of what the rows leave, and as much as the reserve.
inline size_t MostKeysToKeep(const RowMemory& memory) {
  constexpr size_t kBytesPerKeptKey = 32;  // In a set, while that doubles.
  const size_t soft = memory.limits().soft_bytes;
  const size_t spare = std::min(soft - std::min(soft, memory.committed_bytes()),
                                FreeMemoryBytes());
  return (memory.limits().reserve_bytes() + spare / 2) / kBytesPerKeptKey;
}

}  // namespace sherwood
