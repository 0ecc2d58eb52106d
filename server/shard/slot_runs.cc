#include "server/shard/slot_runs.h"

#include <numeric>

#include "core/routed_keys.h"
#include "core/slot_map.h"

namespace sherwood {

SlotRuns::SlotRuns(std::span<const std::span<const Key>> tables, uint32_t slots)
    : starts_(slots + 2) {
  size_t key_count = 0;
  for (const std::span<const Key> keys : tables) key_count += keys.size();
  const PooledArray<Run> found(key_count);
  size_t count = 0;
  for (uint32_t table = 0; table < tables.size(); ++table) {
    const std::span<const Key> keys = tables[table];
    for (uint32_t first = 0, end = 0; first < keys.size(); first = end) {
      const uint32_t slot = SlotOf(keys[first], slots);
      do {
        ++end;
      } while (end < keys.size() && SlotOf(keys[end], slots) == slot);
      found[count++] = {table, slot, first, end - first};
      ++starts_[slot + 2];
    }
  }
  // A counting sort, which leaves each start one entry lower than it began.
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  runs_ = PooledArray<Run>(count);
  for (const Run& run : found.span().first(count))
    runs_[starts_[run.slot + 1]++] = run;
}

bool SlotRuns::IsMerged(std::span<const std::span<const Key>> tables) const {
  std::vector<uint32_t> scratch;
  const Run* previous = nullptr;
  for (const Run& run : runs_) {
    if (previous != nullptr && previous->slot == run.slot &&
        previous->table == run.table)
      return false;
    if (run.count > 1 &&
        HasDuplicates(tables[run.table].subspan(run.first, run.count), scratch))
      return false;
    previous = &run;
  }
  return true;
}

}  // namespace sherwood
