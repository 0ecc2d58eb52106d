#pragma once

#include <stop_token>

#include "client/cluster.h"
#include "core/table_record.h"
#include "sherwood/checkpoint.h"

namespace sherwood::internal {

// Has the servers copy a table to a new one with these settings, in the steps
// that admin.proto gives.
absl::Status CopyTable(Cluster& cluster, const TableRecord& source,
                       TableConfig config, const OnProgress& on_progress,
                       const std::stop_token& stop);

}  // namespace sherwood::internal
