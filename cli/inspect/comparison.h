// What became of a table between two checkpoints.

#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "cli/inspect/rows.h"
#include "cli/inspect/spread.h"

namespace sherwood::inspect {

struct MovedRow {
  // The one that has moved further comes first.
  bool operator<(const MovedRow& other) const {
    return std::tie(other.distance, key) < std::tie(distance, other.key);
  }

  Key key;
  double distance;
  double norm_before;
  double norm_after;
};

struct Comparison {
  std::string name;
  bool is_before = false, is_after = false;  // Which checkpoints have it.
  std::vector<std::string> settings;         // As in "dim is 8, not 4".

  uint64_t added = 0, removed = 0, changed = 0, unchanged = 0;
  // How many of the unchanged rows have another count or optimizer state.
  uint64_t other_state = 0;
  // How far the changed rows moved. Both are empty if the dims differ.
  Spread distances;
  std::vector<MovedRow> moved_most;
};

// Compares a table in two checkpoints, one of which may lack it. It keeps about
// `memory_bytes` of rows at a time, and lists the `top` keys.
absl::StatusOr<Comparison> Compare(Checkpoint& before, Checkpoint& after,
                                   const std::string& table, size_t top,
                                   size_t memory_bytes, OnProgress on_progress);

}  // namespace sherwood::inspect
