#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "storage/table/row_finder.h"
#include "storage/table/table_write.h"

namespace sherwood {

// The keys that a write left as they were, in one slot.
struct Skipped {
  uint64_t overflowed = 0;  // The step would have made the row not finite.
  // For each key, whether there was no memory for it. It is empty if there was
  // for all.
  std::vector<bool> turned_away;
};

// Changes rows, and is the only code that does. It treats a key with no row in
// memory as new, so cold rows must have been promoted first. It is for one
// thread.
//
// Adding or erasing a key moves other rows. So it first goes through all the
// keys and changes the rows that it finds, and then adds or erases in a batch.
class BatchWriter {
 public:
  // One slot's share of the write, and where to note what is skipped.
  struct Share : SlotBatch {
    Skipped* skipped;
  };

  // A replay adds nothing to the tables' counters.
  BatchWriter(WriteKind kind, std::span<const TableWrite> tables,
              bool is_replay)
      : kind_(kind), tables_(tables), is_replay_(is_replay) {}

  // The caller holds the slots' locks, exclusively.
  void Write(std::span<const Share> shares);

  // How many rows and waiting keys a write of one table would add to a slot. A
  // shared lock will do. A cold row counts, since it takes memory too.
  static Sizes CountNew(WriteKind kind, const TableWrite& write,
                        const SlotBatch& batch);

 private:
  // What the writer needs to know about one key.
  struct Note {
    const TableWrite* write;
    StoredTable::Share* stored;
    const Share* share;
    const float* values;
    uint32_t index;  // The key's place in its share.
    uint32_t count;
  };
  using Item = RowSearch<Note>;
  using Items = RowSearches<Note>;

  // What has been done to one table, and is yet to go to its shared counters.
  struct Tally {
    StoredTable* table = nullptr;
    std::array<int64_t, 2> growth = {};  // By key state.
    uint64_t admitted = 0;
    uint64_t deferred = 0;
    uint64_t overflowed = 0;
    uint64_t turned_away = 0;
  };

  // Calls visit(items) for a flight of keys at a time, with those that have a
  // row. The other keys go to `put_off_`.
  template <typename Visit>
  void ForEachFound(std::span<const Share> shares, KeyState key_state,
                    Visit visit);
  // Calls add(items) for the keys in `put_off_`, a few at a time.
  template <typename AddKeys>
  void ForEachNew(AddKeys add);

  void Push(std::span<const Share> shares);
  void Overwrite(std::span<const Share> shares, KeyState key_state);
  void Erase(std::span<const Share> shares, KeyState key_state);

  void PushNew(std::span<Item> items);
  Row Admit(const Item& item);
  void Step(Items items, bool are_new);
  void Set(const Item& item, KeyState key_state, Row row) const;
  Row Add(const Item& item, KeyState key_state);

  Tally& TallyOf(const Item& item);
  void FlushTally();

  const WriteKind kind_;
  const std::span<const TableWrite> tables_;
  const bool is_replay_;
  absl::InlinedVector<Item, 64> put_off_;
  Tally tally_;
};

}  // namespace sherwood
