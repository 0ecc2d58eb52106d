#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace sherwood {

// The id by which a cluster knows a data directory's copies. The first call
// draws it, and ties the directory to that cluster.
absl::StatusOr<uint64_t> ServerIdIn(const std::string& data_dir,
                                    uint64_t cluster_id);

bool HasServerId(const std::string& data_dir);

}  // namespace sherwood
