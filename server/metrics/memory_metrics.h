#pragma once

#include "server/metrics/samples.h"
#include "storage/memory/row_memory.h"

namespace sherwood {

inline void CollectMemory(const RowMemory& memory, size_t limit_bytes,
                          bool is_full, Samples& samples) {
  samples.Add("sherwood_memory_limit_bytes", "The limit on the whole process.",
              limit_bytes);
  samples.Add("sherwood_row_memory_bytes", "The memory of all tables.",
              memory.used_bytes());
  samples.Add("sherwood_row_memory_limit_bytes",
              "What the limit leaves for them.", memory.limits().soft_bytes);
  samples.Add("sherwood_memory_full",
              "1 while tables evict for memory, or turn new keys away.",
              is_full);
}

}  // namespace sherwood
