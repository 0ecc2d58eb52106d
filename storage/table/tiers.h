#pragma once

#include <span>
#include <vector>

#include "storage/cold/cold_reads.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// A handle on one table's keys in one slot, as two tiers: *hot* rows in the
// map, and *cold* ones on a disk. A key's row is in one or the other. Moving it
// between them is local to one server, and changes nothing that a mutation or a
// reader can see.
//
// The caller holds the slot's lock: exclusively, for the methods that are not
// const. Those that take ColdReads may be pending.
class Tiers {
 public:
  using Entry = RowMap::Entry;

  // Which rows a step of a walk takes.
  struct Step {
    size_t limit;  // Roughly the most rows to take.
    bool takes_cold = true;
    // It may leave out cold rows that were spilled before this.
    SteadyClock::time_point since = SteadyClock::time_point::min();
  };

  // Waiting keys are always hot.
  Tiers(StoredTable& table, uint32_t slot, KeyState key_state = kRows)
      : table_(table),
        share_(table.shares_[slot]),
        map_(share_.maps[key_state]),
        key_state_(key_state) {}

  const RowMap& map() const { return map_; }
  // Returns null if no row is cold.
  const ColdIndex* index() const {
    return key_state_ == kRows && share_.cold_rows() > 0 ? &share_.cold->index
                                                         : nullptr;
  }

  // Find and Walk append rows of either tier, in no order. A cold row is a copy
  // that `reads` holds.
  absl::Status Find(std::span<const Key> keys, ColdReads& reads,
                    std::vector<Entry>& entries) const;
  // Walk takes the hashes from `first` through `last`, which it may lower.
  absl::Status Walk(uint64_t first, uint64_t& last, Step step, ColdReads& reads,
                    std::vector<Entry>& entries) const;

  // Calls visit(i) for each of some keys that it is about to change or look up
  // in the index, and loads what that reads ahead of it.
  template <typename KeyAt, typename Visit>
  void ForEachKey(size_t count, KeyAt key_at, Visit visit) const {
    constexpr size_t kKeysAhead = 4;
    for (size_t i = 0; i < count + kKeysAhead; ++i) {
      if (i < count && index() != nullptr)
        index()->PrefetchEntries(
            ColdIndex::TagOfHash(map_.keys().HashOf(key_at(i))));
      if (i >= kKeysAhead) visit(i - kKeysAhead);
    }
  }

  // Looks for a key that has no hot row. If the result is null, the outcome of
  // `reads` says whether the key has no row at all.
  const ColdRecord* FindCold(Key key, ColdReads& reads) const;
  // Whether the record is still its key's row.
  bool IsLive(const ColdRecord& record) const;

  // Copies the row into `bytes`. The result's digest is left unset.
  ColdRow CopyOut(Key key, Row row, std::span<std::byte> bytes) const;
  // Spill and Relocate return whether the place now holds the key's row. Spill
  // does nothing if the row has changed since it was copied out.
  bool Spill(const ColdRow& copy, ColdPlace place);
  bool Relocate(const ColdRecord& record, ColdPlace place);

  // Promote and EraseCold ignore a record that is not live. Promote returns
  // false if there is no memory.
  bool Promote(const ColdRecord& record);
  void EraseCold(const ColdRecord& record);

  // Forgets the cold rows, without reading them.
  void ClearCold();
  // These restore what a snapshot has. LoadIndex returns false for malformed
  // entries.
  bool LoadIndex(ColdIndex::Entries entries);
  void set_cold_digest(uint64_t digest) { cold().digest = digest; }

 private:
  ColdIndex::Entry EntryFor(Key key, ColdPlace place) const {
    return ColdIndex::EntryFor(map_.keys().HashOf(key), place.position);
  }
  Row RowIn(const ColdRecord& record) const;
  StoredTable::ColdShare& cold();
  template <typename Change>
  bool ChangeIndex(Change change);
  void Remove(const ColdRecord& record);

  StoredTable& table_;
  StoredTable::Share& share_;
  RowMap& map_;
  const KeyState key_state_;
};

}  // namespace sherwood
