#pragma once

#include <cstdint>

#include "sherwood/table_config.h"

namespace sherwood {

// What the cluster has decided about a table. Shard 0 decides, and clients
// carry the record to the other shards.
struct TableRecord {
  uint64_t id = 0;       // Random, so never reused, even after a restart.
  uint64_t version = 0;  // Grows with each alteration.
  // Every shard has had the table, so one without it has lost its rows.
  bool ready = false;
  TableConfig config;
};

}  // namespace sherwood
