// Sends and fetches a checkpoint's attachment, a piece at a time.

#pragma once

#include <string>
#include <string_view>

#include "client/cluster.h"

namespace sherwood::internal {

// The save must have begun.
absl::Status WriteAttachment(const Cluster& cluster,
                             const CheckpointRef& checkpoint,
                             std::string_view bytes);

absl::StatusOr<std::string> ReadAttachment(const Cluster& cluster,
                                           const std::string& name);

}  // namespace sherwood::internal
