// Tables as an elastic cluster decides them, in its state.

#pragma once

#include <vector>

#include "server/slots/shard.h"

namespace sherwood {

// Makes a decision on the shard's own catalog or, in an elastic cluster, on the
// cluster's, perhaps several times over.
absl::Status DecideTables(Shard& shard,
                          absl::FunctionRef<absl::Status(Catalog&)> decide);

template <typename Decide>
auto Decided(Shard& shard, Decide decide) {
  std::invoke_result_t<Decide, Catalog&> result;
  const absl::Status status = DecideTables(shard, [&](Catalog& catalog) {
    return (result = decide(catalog)).status();
  });
  return status.ok() ? result : status;
}

// Returns those of the shard's slots that the table's restore has yet to load.
std::vector<uint32_t> SlotsToLoad(const Shard& shard, const TableRecord& table);

// Some of a table's slots, whose copies all have the rows of a restore.
struct LoadedShare {
  uint64_t table;
  Origin origin;
  std::span<const uint32_t> slots;
};

// Records loaded slots in the cluster's state. A table's last slot ends its
// restore.
absl::Status NoteLoaded(StateKeeper& keeper,
                        std::span<const LoadedShare> shares);

}  // namespace sherwood
