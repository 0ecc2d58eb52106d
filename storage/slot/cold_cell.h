#pragma once

#include <span>
#include <vector>

#include "storage/slot/slot.h"

namespace sherwood {

// A handle for moving one table's rows in one slot between memory and the disk.
// Each method takes the slot's lock for one short step, and none touches a
// file. Nothing here is a mutation, so it works on a closed slot too.
class ColdCell {
 public:
  using Records = std::span<const ColdRecord* const>;

  ColdCell(Slot& slot, StoredTable& table) : slot_(slot), table_(table) {}

  // Calls visit(key, hash, metadata) for the hot rows of these hashes.
  void SurveyHot(
      uint64_t first, uint64_t last,
      absl::FunctionRef<void(Key, uint64_t, RowMetadata)> visit) const;
  // Appends the keys' hot rows. Their bytes are taken from the front of `room`.
  void CopyOut(std::span<const Key> keys, std::span<std::byte>& room,
               std::vector<ColdRow>& rows) const;

  // Spill and Relocate take the places that ColdTable::Append gave. A row that
  // has changed meanwhile stays as it is, and its new record is garbage.
  void Spill(std::span<const ColdRow> rows,
             std::span<const ColdPlace> places) const;
  void Relocate(Records records, std::span<const ColdPlace> places) const;

  // Appends the records that are their keys' rows.
  void FindLive(Records records, std::vector<const ColdRecord*>& live) const;
  void Promote(Records records) const;

  // Appends some of a snapshot's entries, and moves its cursor on.
  void ReadIndex(Capture& capture,
                 std::vector<ColdIndex::Entry>& entries) const;
  // LoadIndex and LoadDigest restore what a snapshot has. LoadIndex returns
  // false for malformed entries.
  bool LoadIndex(ColdIndex::Entries entries) const;
  void LoadDigest(uint64_t digest) const;

 private:
  Slot& slot_;
  StoredTable& table_;
};

}  // namespace sherwood
