#pragma once

#include <span>
#include <vector>

#include "storage/cold/cold_reads.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// A key of a call whose row is cold.
struct ColdHit {
  StoredTable* table;
  const ColdRecord* record;
  size_t index;  // The key's place in its slot's share.
};

using TableAt = absl::FunctionRef<StoredTable*(TableIndex)>;

// Sets `hits` to those of a slot's keys whose rows are cold, in order, and
// notes that all the keys have been used. It may be pending. The caller holds
// the slot's lock.
absl::Status FindColdHits(uint32_t slot, std::span<const Key> keys,
                          const TableIndex* tables, TableAt table_at,
                          ColdReads& reads, std::vector<ColdHit>& hits);

}  // namespace sherwood
