#pragma once

#include <algorithm>
#include <cstdint>

#include "storage/table/stored_table.h"

namespace sherwood {

// A table's rows and its pulled rows, by whether they were in memory. The rows
// include those of slots that the server only follows.
struct SpillCounts {
  // The table keeps totals and their cold parts, which change meanwhile.
  explicit SpillCounts(StoredTable& table)
      : cold_rows(table.cold().counters().rows),
        hot_rows(std::max<uint64_t>(table.size(kRows), cold_rows) - cold_rows),
        cold_hits(table.counters().cold_hits),
        hot_hits(std::max<uint64_t>(table.counters().pull_hits, cold_hits) -
                 cold_hits) {}

  uint64_t cold_rows;
  uint64_t hot_rows;
  uint64_t cold_hits;
  uint64_t hot_hits;
};

}  // namespace sherwood
