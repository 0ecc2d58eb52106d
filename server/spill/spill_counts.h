#pragma once

#include <algorithm>
#include <cstdint>

#include "base/saturating.h"
#include "server/spill/spill_marks.h"

namespace sherwood {

// A table's rows and its pulled rows, by whether they were in memory. The rows
// include those of the server's secondary copies.
struct SpillCounts {
  // The table keeps totals and their cold parts, which change meanwhile.
  explicit SpillCounts(StoredTable& table)
      : cold_rows(table.cold().counters().rows),
        hot_rows(SaturatingSub(table.size(kRows), cold_rows)),
        cold_hits(table.counters().cold_hits),
        hot_hits(SaturatingSub(table.counters().pull_hits, cold_hits)) {}

  uint64_t cold_rows;
  uint64_t hot_rows;
  uint64_t cold_hits;
  uint64_t hot_hits;
};

// Returns how much of their room the indexes of cold rows take. At 1, memory
// has none for more.
inline double IndexFullness(Shard& shard) {
  uint64_t bytes = 0;
  for (const Catalog::Table& table : shard.catalog().List())
    bytes += table->rows->cold().counters().index_bytes;
  return static_cast<double>(bytes) /
         static_cast<double>(SpillMarks(shard.memory()).most_index);
}

}  // namespace sherwood
