#pragma once

#include <vector>

#include "base/saturating.h"
#include "server/slots/shard.h"

namespace sherwood {

// Calls visit(slot, run) for each run of neighbours whose keys share a slot.
// Rows are spilled a slot at a time, so a file's runs are long.
template <typename Item, typename KeyOfItem, typename Visit>
void ForEachSlotRun(const Shard& shard, std::span<Item> items, KeyOfItem key_of,
                    Visit visit) {
  const auto slot_of = [&](const Item& item) {
    return SlotOf(std::invoke(key_of, item), shard.slot_count());
  };
  while (!items.empty()) {
    const uint32_t slot = slot_of(items[0]);
    size_t count = 1;
    while (count < items.size() && slot_of(items[count]) == slot) ++count;
    visit(slot, items.first(count));
    items = items.subspan(count);
  }
}

// Some neighbouring records of a file.
struct ColdRun {
  // Returns as many records from `first` on as it pays to read at once. The run
  // is empty at the end of the file.
  static ColdRun From(std::shared_ptr<ColdFile> file, uint32_t first);

  std::shared_ptr<ColdFile> file;
  uint32_t first;
  uint32_t end;
};

struct LiveRows {
  std::vector<const ColdRecord*> records;  // They are in `reads`.
  // The first failure to read a record. `records` still has the others.
  absl::Status status;
};

// Reads cold rows in the order of their files, which is many times faster than
// in order of hash. A row that moves meanwhile may be missed.
LiveRows ReadLiveRows(Shard& shard, StoredTable& table,
                      std::span<const ColdRun> runs, ColdReads& reads);

// Like ReadLiveRows, for about `count` of the table's cold rows, from evenly
// spread runs. They start at the positions that equal `phase` modulo a stride.
// `phase` then advances by a run, so successive samples meet each row in turn.
LiveRows SampleLiveRows(Shard& shard, StoredTable& table, size_t count,
                        uint32_t& phase, ColdReads& reads);

inline RowMetadata MetadataOf(const ColdRow& row) {
  return MetadataOf(row.bytes.data());
}

// Returns the earlier of `oldest` and the row's last write, on a clock that is
// at `now`.
inline uint64_t OlderOf(uint64_t oldest, const ColdRow& row, uint64_t now) {
  return std::min(oldest, SaturatingSub(now, MetadataOf(row).AgeAt(now)));
}

}  // namespace sherwood
