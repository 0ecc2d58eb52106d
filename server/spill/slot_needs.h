#pragma once

#include "server/spill/spill_marks.h"

namespace sherwood {

// The room that some slots must have on any server that holds them. It does not
// depend on which of their rows are cold here.
struct SlotNeeds {
  // The memory for a cold key's entry, given that indexes may take three
  // quarters of it.
  static constexpr uint64_t kMemoryBytesPerKey = 10;

  SlotNeeds(Shard& shard, std::span<const uint32_t> slots) {
    for (const Catalog::Table& table : shard.catalog().List()) {
      TableUsage usage;
      for (const uint32_t slot : slots)
        usage += shard.slot(slot).Usage(*table->rows);
      if (Spills(shard, *table)) {
        memory_bytes += usage.waiting_bytes + usage.rows * kMemoryBytesPerKey;
        spill_bytes += usage.rows * table->rows->cold().record_bytes();
      } else {
        memory_bytes += usage.bytes;
      }
    }
  }

  uint64_t memory_bytes = 0;
  // The rows of tables that spill, which may be in memory or on the disk.
  uint64_t spill_bytes = 0;
};

}  // namespace sherwood
