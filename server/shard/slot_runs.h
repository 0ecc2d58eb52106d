#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/pooled_array.h"
#include "sherwood/key.h"

namespace sherwood {

// A request's keys, cut wherever the table or the slot changes, and grouped by
// slot. Keys in order of slot make one run for each table and slot.
class SlotRuns {
 public:
  struct Run {
    uint32_t table;
    uint32_t slot;
    uint32_t first;  // Among the table's keys.
    uint32_t count;
  };

  SlotRuns(std::span<const std::span<const Key>> tables, uint32_t slots);

  // In order of table.
  std::span<const Run> In(uint32_t slot) const {
    return runs_.span().subspan(starts_[slot],
                                starts_[slot + 1] - starts_[slot]);
  }

  // Whether each table has at most one run in each slot, of distinct keys.
  bool IsMerged(std::span<const std::span<const Key>> tables) const;

 private:
  PooledArray<Run> runs_;
  std::vector<uint32_t> starts_;
};

}  // namespace sherwood
