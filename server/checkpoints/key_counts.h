// Counts of a table's keys, and the memory and disk that they take.

#pragma once

#include <numeric>

#include "core/machine.h"
#include "server/slots/shard.h"
#include "storage/checkpoint/rows_file.h"

namespace sherwood {

inline KeyCounts NoKeys(const Shard& shard) {
  KeyCounts counts;
  counts.fill(std::vector<uint64_t>(shard.slot_count()));
  return counts;
}

inline KeyCounts CountsOf(Shard& shard, const StoredTable& table) {
  KeyCounts counts = NoKeys(shard);
  for (const uint32_t slot : shard.stored().own_slots) {
    const TableUsage usage = shard.slot(slot).Usage(table);
    counts[kRows][slot] = usage.rows;
    counts[kWaiting][slot] = usage.waiting_keys;
  }
  return counts;
}

inline uint64_t FileBytesOf(const TableConfig& config,
                            const KeyCounts& counts) {
  const auto sum = [&](KeyState key_state) {
    return std::reduce(counts[key_state].begin(), counts[key_state].end());
  };
  return FileBytes(RowFormat(config), {sum(kRows), sum(kWaiting)});
}

// As LeastBytes, for only some of the slots that `counts` has.
inline size_t LeastBytesIn(RowMemory& memory, const TableRecord& record,
                           KeyState key_state, std::span<const uint64_t> counts,
                           std::span<const uint32_t> slots) {
  std::vector<uint64_t> chosen;
  chosen.reserve(slots.size());
  for (const uint32_t slot : slots) chosen.push_back(counts[slot]);
  return LeastBytes(memory, record, key_state, chosen);
}

// A limit for all rows or, if that is less, what the machine can give them.
inline size_t WithinMachine(const RowMemory& memory, size_t limit_bytes) {
  return std::min(limit_bytes, memory.footprint_bytes() +
                                   std::min(FreeMemoryBytes(), limit_bytes));
}

}  // namespace sherwood
