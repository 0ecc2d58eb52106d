#pragma once

#include <optional>
#include <span>
#include <vector>

#include "storage/slot/slot.h"
#include "storage/table/tiers.h"

namespace sherwood {

// A handle on the rows, or the waiting keys, of one table in one slot. Each
// method takes the slot's lock for one short step, and hands out only copies.
//
// Keys lie in order of a hash that nothing changes, so a hash is a cursor. The
// methods that can fail see cold rows too, which they read between one hold of
// the lock and the next. The others see only memory.
class Cell {
 public:
  struct Occupancy {
    size_t size = 0;
    size_t capacity = 0;  // How many keys it holds with no more memory.
    size_t bytes = 0;
  };

  // What a write asks of the cell.
  struct Need : Occupancy {
    // The most keys that it adds. This is exact if they might need more memory.
    size_t added = 0;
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
  // Measures a write, whose `batch` has only this table's keys. If memory
  // `is_over` its limit, new keys are always counted exactly.
  Need Measure(WriteKind kind, const TableWrite& write, const SlotBatch& batch,
               bool is_over) const;

  // Appends copies of the keys' rows, in any order, for those that have one.
  absl::Status ReadRows(std::span<const Key> keys, RowBatch& rows) const;
  // Returns up to `limit` keys that follow `after`.
  absl::StatusOr<std::vector<Key>> KeysAfter(std::optional<Key> after,
                                             size_t limit) const;

  // Scan and Copy serve clients, so they check `seen` as Slot does. Scan
  // appends up to `limit` rows that follow `after`, as far as `last_hash`. Copy
  // appends the rows of those `keys` that have one.
  absl::Status Scan(std::optional<Key> after, uint64_t last_hash, size_t limit,
                    Mark seen, RowPage& page) const;
  absl::Status Copy(std::span<const Key> keys, Mark seen, RowPage& page) const;

  // Appends the keys of the map that has this hash, and returns its range.
  HashRange ReadMapAt(uint64_t hash, std::vector<KeyMetadata>& entries) const;
  // Appends about `limit` keys from this hash on, or the rest of its map if
  // that is fewer. Returns the hash to go on from, unless the cell ends.
  std::optional<uint64_t> ReadHotFrom(uint64_t hash, size_t limit,
                                      std::vector<KeyMetadata>& entries) const;

  // These three take one step of a walk and advance the cursor, which is empty
  // at the end. ReadMetadata leaves the cold rows that it has read in `reads`.
  // ReadRows returns the mark of the last write that the rows include.
  absl::Status ReadMetadata(std::optional<uint64_t>& hash, ColdReads& reads,
                            std::vector<KeyMetadata>& entries) const;
  absl::StatusOr<Mark> ReadRows(std::optional<uint64_t>& hash,
                                RowBatch& rows) const;
  absl::Status ReadCapture(Capture& capture, RowBatch& rows) const;

  // Finds the first key that has no row and whose map has its share of the
  // capacity. Returns its hash, and leaves in `keys` those after it.
  std::optional<uint64_t> NextCrowded(std::span<const Key>& keys) const;

  // Erases those of `keys` that are still `doomed` under the lock, and returns
  // how many. To the journal it is an erase like any other.
  using Doomed = absl::FunctionRef<bool(Key, const RowMetadata&)>;
  absl::StatusOr<size_t> Evict(std::span<const Key> keys, Cause cause,
                               Doomed doomed, ColdReads& reads,
                               Journal* journal) const;

  // Removes all the cell's keys, in steps, and outside the stream of mutations.
  // It reads no disk.
  void Clear() const;

  // Saves an empty cell from growing in steps, unless there is no memory.
  void Reserve(size_t keys, size_t ceiling) const;
  // Makes the cell as small as it may be, a step at a time.
  void Compact() const;

 private:
  using Entries = std::span<RowMap::Entry>;
  using Visit = absl::FunctionRef<void(Entries)>;

  // These call `visit` under the lock. They check the slot if they are given a
  // mark.
  absl::Status Find(std::span<const Key> keys, std::optional<Mark> seen,
                    Visit visit) const;
  absl::Status Step(std::optional<uint64_t>& hash, uint64_t last_hash,
                    Tiers::Step step, std::optional<Mark> seen,
                    ColdReads& reads, Visit visit) const;
  absl::Status VisitAfter(std::optional<Key> after, uint64_t last_hash,
                          size_t limit, std::optional<Mark> seen,
                          Visit visit) const;

  size_t RowsInAStep() const;
  void AddTo(RowBatch& rows, Entries entries,
             const Capture* capture = nullptr) const;
  void AddTo(std::vector<KeyMetadata>& all, Entries entries) const;
  void AddTo(RowPage& page, Entries entries) const;
  Tiers tiers() const { return {table_, slot_.index_, key_state_}; }

  Slot& slot_;
  StoredTable& table_;
  const KeyState key_state_;
  RowMap& map_;
};

}  // namespace sherwood
