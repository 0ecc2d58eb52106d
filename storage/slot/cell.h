#pragma once

#include <optional>
#include <span>
#include <vector>

#include "storage/slot/slot.h"

namespace sherwood {

// A handle on the rows, or the waiting keys, of one table in one slot. Each
// method takes the slot's lock for one short step, and hands out only copies.
//
// Keys lie in order of a hash that nothing changes, so a hash is a cursor.
class Cell {
 public:
  struct Occupancy {
    size_t size = 0;
    size_t capacity = 0;  // How many keys it holds with no more memory.
    size_t bytes = 0;
  };

  // What a write asks of the cell.
  struct Need : Occupancy {
    size_t added = 0;  // Keys, at most. It is exact if memory hangs on it.
    size_t growth_bytes = 0;
  };

  struct KeyMetadata {
    Key key;
    RowMetadata metadata;
  };

  Cell(Slot& slot, StoredTable& table, KeyState key_state)
      : slot_(slot),
        table_(table),
        key_state_(key_state),
        map_(table.shares_[slot.index_].maps[key_state]) {}

  Occupancy occupancy() const;
  // `batch` has only this table's keys. If memory `is_over` its limit, every
  // new key hangs on it.
  Need Measure(WriteKind kind, const TableWrite& write, const SlotBatch& batch,
               bool is_over) const;

  bool Has(Key key) const;
  // Appends a copy of the key's row, if it has one.
  void ReadRow(Key key, RowBatch& rows) const;
  // Returns up to `limit` keys that follow `after`.
  std::vector<Key> KeysAfter(std::optional<Key> after, size_t limit) const;

  // Appends the keys of the map that has this hash, and returns its range.
  enum From : uint8_t { kMapsStart, kThatHash };
  HashRange ReadMetadata(uint64_t hash, From from,
                         std::vector<KeyMetadata>& entries) const;

  // These append a fraction of a MiB of rows, and move the cursor on. It is
  // empty at the end. The first returns the last write that the rows have.
  Mark ReadRows(std::optional<uint64_t>& hash, RowBatch& rows) const;
  void ReadCapture(Capture& capture, RowBatch& rows) const;

  // Finds the first key that has no row and whose map has its share of the
  // capacity. Returns its hash, and leaves in `keys` those after it.
  std::optional<uint64_t> NextCrowded(std::span<const Key>& keys) const;

  // Erases those of `keys` that are `doomed` by what they are now, and returns
  // how many. To the journal it is an erase like any other.
  using Doomed = absl::FunctionRef<bool(Key, const RowMetadata&)>;
  size_t Evict(std::span<const Key> keys, Cause cause, Doomed doomed,
               Journal* journal) const;

  // Saves an empty cell from growing in steps, unless there is no memory.
  void Reserve(size_t keys, size_t ceiling) const;
  // Makes the cell as small as it may be, a step at a time.
  void Compact() const;

 private:
  Slot& slot_;
  StoredTable& table_;
  const KeyState key_state_;
  RowMap& map_;
};

}  // namespace sherwood
