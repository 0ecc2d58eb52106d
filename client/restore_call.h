#pragma once

#include <string>

#include "client/cluster.h"
#include "sherwood/checkpoint.h"

namespace sherwood::internal {

absl::StatusOr<CheckpointInfo> Restore(Cluster& cluster,
                                       const std::string& name,
                                       const RestoreOptions& options,
                                       const OnProgress& on_progress);

}  // namespace sherwood::internal
