#pragma once

#include <optional>
#include <span>

#include "core/status.h"
#include "server/slots/shard.h"

namespace sherwood {

struct ScanCursor {
  uint32_t slot = 0;
  std::optional<Key> after;
};

// Fills `page` with up to `limit` rows of the shard's own slots. Returns where
// to go on, if anywhere before `end_slot`.
inline absl::StatusOr<std::optional<ScanCursor>> ScanRows(
    Shard& shard, const StoredTable& table, ScanCursor cursor,
    uint32_t end_slot, size_t limit, std::span<const SlotMark> seen,
    RowPage& page) {
  const std::vector<Mark> marks = shard.BySlot(seen);
  const std::shared_ptr<const SlotAssignment> now = shard.assignment();
  for (; cursor.slot < end_slot; cursor = {cursor.slot + 1}) {
    if (now->map.owners[cursor.slot] != now->index) continue;
    RETURN_IF_ERROR(shard.slot(cursor.slot)
                        .Scan(table, cursor.after, limit - page.keys.size(),
                              marks[cursor.slot], page));
    if (page.keys.size() == limit)
      return ScanCursor{cursor.slot, page.keys.back()};
  }
  return std::nullopt;
}

}  // namespace sherwood
