#pragma once

#include <algorithm>
#include <map>

#include "base/status.h"
#include "server/slots/shard.h"

namespace sherwood {

// How many of the table's rows to read or write at once. That is enough to keep
// a disk busy, and takes little memory however wide they are.
inline size_t RowsAtOnce(const StoredTable& table) {
  const size_t bytes =
      std::min<size_t>(1 << 20, table.memory().limits().margin_bytes() / 2);
  return std::clamp<size_t>(bytes / table.row_bytes(), 1, 4096);
}

// Calls visit(key, row), in no order and under no lock, for those of the keys
// that are in this state. It reads cold rows in batches.
inline absl::Status ForEachFound(Shard& shard, StoredTable& table,
                                 KeyState key_state, std::span<const Key> keys,
                                 absl::FunctionRef<void(Key, Bytes)> visit) {
  std::map<uint32_t, std::vector<Key>> by_slot;
  for (const Key key : keys)
    by_slot[SlotOf(key, shard.slot_count())].push_back(key);
  const size_t row_bytes = table.format().bytes(key_state);
  RowBatch found;
  for (const auto& [slot, own] : by_slot) {
    for (std::span<const Key> rest = own; !rest.empty(); found.Clear()) {
      const size_t count = std::min(rest.size(), RowsAtOnce(table));
      RETURN_IF_ERROR(shard.cell(slot, table, key_state)
                          .ReadRows(rest.first(count), found));
      rest = rest.subspan(count);
      for (size_t i = 0; i < found.keys.size(); ++i)
        visit(found.keys[i], {&found.rows[i * row_bytes], row_bytes});
    }
  }
  return absl::OkStatus();
}

}  // namespace sherwood
