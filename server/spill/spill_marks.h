#pragma once

#include "server/slots/shard.h"

namespace sherwood {

// Whether the table's rows may go to the disk. One that no longer has `spill`
// still does until its last cold row is back in memory, and during the replay
// of a log from when it had `spill`.
inline bool Spills(Shard& shard, const Catalog::Entry& table) {
  const ColdStore& store = shard.cold_store();
  return store.is_open() &&
         (table.record.config.spill || table.rows->cold().counters().rows > 0 ||
          (store.is_recovering() &&
           (table.record.altered & kSpillSetting) != 0));
}

// The memory of a table's rows that spilling would not free: the indexes of its
// cold rows or, if that is more, what has been claimed for it.
inline size_t UnspillableBytes(const StoredTable& table) {
  return std::max<size_t>(table.cold().counters().index_bytes,
                          table.account(kRows).claimed_bytes());
}

// How full memory may get while tables spill, in committed bytes. All are below
// the point at which memory counts as short, so other tables notice nothing.
struct SpillMarks {
  explicit SpillMarks(const RowMemory& memory) {
    const RowMemory::Limits limits = memory.limits();
    const size_t margin = limits.margin_bytes();
    wait = limits.soft_bytes - margin * 3 / 4;
    start = wait - margin * 3 / 4;
    refill = start - margin;
    floor = 2 * margin + limits.soft_bytes / 16;
    most_index = limits.soft_bytes / 4 * 3;
  }

  size_t wait;   // Past this, writes wait for rows to be spilled.
  size_t start;  // Past this, rows are spilled in the background.
  // Up to this, rows come back to a table that no longer spills.
  size_t refill;
  // `floor` is what other tables leave for hot rows, and `most_index` is the
  // most that indexes may take.
  size_t floor;
  size_t most_index;
};

}  // namespace sherwood
