#pragma once

#include <algorithm>

#include "base/saturating.h"
#include "os/machine.h"
#include "storage/memory/row_memory.h"

namespace sherwood {

inline constexpr size_t kBytesPerKeptKey = 32;  // In a set, while that doubles.

// How many keys the reading of a checkpoint may keep when rows fill memory.
inline size_t KeysInReserve(const RowMemory& memory) {
  return memory.limits().reserve_bytes() / kBytesPerKeptKey;
}

// How many it may keep now: those, and as many as fit half of the free memory.
inline size_t MostKeysToKeep(const RowMemory& memory) {
  const size_t soft = memory.limits().soft_bytes;
  const size_t spare = std::min(SaturatingSub(soft, memory.committed_bytes()),
                                FreeMemoryBytes());
  return KeysInReserve(memory) + spare / 2 / kBytesPerKeptKey;
}

}  // namespace sherwood
