#include "server/eviction/sweep.h"

#include "base/status.h"

namespace sherwood {

absl::StatusOr<bool> Sweep::Run(Shard& shard, const TableList::Entry& table,
                                SteadyClock::time_point deadline) {
  std::array<Evictor, 2> evictors = {Evictor(shard, table, kRows, cause),
                                     Evictor(shard, table, kWaiting, cause)};
  // Other copies lose their keys by the stream, and shrink by themselves.
  const std::vector<uint32_t> slots = compact && cause != Cause::kShrink
                                          ? shard.stored().own_slots
                                          : shard.own_slots();
  while (share / 2 < slots.size()) {
    const uint32_t slot = slots[share / 2];
    const KeyState key_state = kKeyStates[share % 2];
    Evictor::Swept swept;
    if (rule.max_age_seconds > 0 || rule.min_count > 0) {
      ASSIGN_OR_RETURN(swept, evictors[key_state].Sweep(slot, hash, rule));
    }
    removed[key_state] += swept.removed;
    hash = swept.next_hash.value_or(0);
    if (!swept.next_hash) {
      if (compact) shard.cell(slot, *table.rows, key_state).Compact();
      ++share;
    }
    if (SteadyClock::now() >= deadline) return false;
  }
  while (cause == Cause::kTtl && rule.max_age_seconds > 0) {
    const std::optional<size_t> expired =
        evictors[kRows].SweepFiles(files, rule);
    if (!expired) break;
    removed[kRows] += *expired;
    if (SteadyClock::now() >= deadline) return false;
  }
  return true;
}

}  // namespace sherwood
