// Combines the shards' reports on tables. A *share* is one shard's report on
// one table.

#pragma once

#include <map>
#include <span>
#include <vector>

#include "client/cluster.h"
#include "sherwood/admin.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood::internal {

// Asks every shard for the tables that it has.
absl::StatusOr<std::vector<v1::ListTablesReply>> ListShares(
    const Cluster& cluster, SteadyClock::time_point deadline);

// Adds up the shares of one table.
absl::StatusOr<TableInfo> TotalOf(std::span<const v1::Table> shares);

// Adds up the shares of each table, and returns the tables in order of name.
absl::StatusOr<std::vector<TableInfo>> TotalsOf(
    std::span<const v1::ListTablesReply> lists);

// Returns, by id, the tables that another shard has under a different name from
// shard 0's, or has as drafts that shard 0 lacks.
std::map<uint64_t, v1::TableRecord> OutOfStep(
    std::span<const v1::ListTablesReply> lists);

}  // namespace sherwood::internal
