// Counts of a table's keys, and the memory and disk that they take.

#pragma once

#include "server/durability/durability.h"
#include "server/slots/shard.h"

namespace sherwood {

KeyCounts NoKeys(const Shard& shard);
KeyCounts CountsOf(Shard& shard, const StoredTable& table);

// Returns a limit on the memory of all rows or, if that is less, what the
// machine can give them.
size_t WithinMachine(const RowMemory& memory, size_t limit_bytes);

// What the keys of some tables ask of a server. Rows that spill count as cold.
struct Demand {
  // The demand of a table that is to have these counts in some of the slots.
  static Demand Of(Shard& shard, const TableRecord& record,
                   const KeyCounts& counts, std::span<const uint32_t> slots);
  // The demand of a table as it is now.
  static Demand Of(Shard& shard, const Catalog::Entry& table);

  Demand& operator+=(const Demand& other);

  // The memory needed, with a little room for hot rows, which all tables share.
  size_t MemoryBytes(const RowMemory& memory) const;
  // Checks that the disk can hold this demand, which covers all the server's
  // tables. Their cold rows may take `live_share` of the room for their files.
  absl::Status CheckDisk(Shard& shard, const Durability& durability,
                         double live_share) const;

  Sizes bytes = {};  // The least memory for each key state.
  uint64_t snapshot_bytes = 0;
  // The remaining fields count only the rows of tables that spill.
  uint64_t index_bytes = 0;  // A part of `bytes`.
  uint64_t hot_bytes = 0;    // How much more memory they would take if hot.
  uint64_t row_bytes = 0;    // How much more of a snapshot they would take.
  uint64_t cold_bytes = 0;   // The size of their records on the disk.
};

}  // namespace sherwood
