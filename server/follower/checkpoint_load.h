#pragma once

#include <map>
#include <stop_token>

#include "server/follower/checkpoint_list.h"
#include "server/follower/follower.h"

namespace sherwood {

// A follower's share of one table of a checkpoint.
struct LoadedTable {
  TableRecord record;
  std::shared_ptr<ServedTable> rows;
  CheckpointRef from;
  uint64_t time_us = 0;  // When the checkpoint was saved.
};
using LoadedTables = std::map<std::string, LoadedTable>;

// Loads the chosen tables, and changes none that is `served`. A table that the
// checkpoint has as an increment on the served one becomes an overlay on it.
absl::StatusOr<LoadedTables> LoadTables(Follower& follower,
                                        const CheckpointDirectory& directory,
                                        const ListedCheckpoint& choice,
                                        const LoadedTables& served,
                                        const std::stop_token& stop);

}  // namespace sherwood
