// Counts of a table's keys, and the memory and disk that they take.

#pragma once

#include "server/durability/durability.h"
#include "server/slots/shard.h"

namespace sherwood {

KeyCounts NoKeys(const Shard& shard);
KeyCounts CountsOf(Shard& shard, const StoredTable& table);

// A limit for all rows or, if that is less, what the machine can give them.
size_t WithinMachine(const RowMemory& memory, size_t limit_bytes);

// What the keys of some tables ask of a server. Rows that spill count as cold.
struct Demand {
  // For a table that is to have these counts in some of the slots.
  static Demand Of(Shard& shard, const TableRecord& record,
                   const KeyCounts& counts, std::span<const uint32_t> slots);
  // For one as it is now.
  static Demand Of(Shard& shard, const Catalog::Entry& table);

  Demand& operator+=(const Demand& other);

  // With a little room for hot rows, which all tables share.
  size_t MemoryBytes(const RowMemory& memory) const;
  // For the demand of all the server's tables. Their cold rows may take
  // `live_share` of the room for their files.
  absl::Status CheckDisk(Shard& shard, const Durability& durability,
                         double live_share) const;

  Sizes bytes = {};  // The least memory for each key state.
  uint64_t snapshot_bytes = 0;
  // These are of the rows that spill.
  uint64_t index_bytes = 0;  // A part of `bytes`.
  uint64_t hot_bytes = 0;    // How much more memory they would take if hot.
  uint64_t row_bytes = 0;    // And how much more of a snapshot.
  uint64_t cold_bytes = 0;   // Their records.
};

}  // namespace sherwood
