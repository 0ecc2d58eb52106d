// Listing and deleting checkpoints, and what saves and restores share.

#pragma once

#include <string>
#include <vector>

#include "client/cluster.h"
#include "sherwood/checkpoint.h"
#include "sherwood/v1/checkpoints.pb.h"

namespace sherwood::internal {

absl::StatusOr<CheckpointInfo> InfoOf(const v1::Checkpoint& message);

// Repeats a call on every shard until all have finished, and returns their last
// replies. It gives up on a shard that shows no progress for a whole timeout.
absl::StatusOr<std::vector<v1::Progress>> PollAll(
    const Cluster& cluster, const Routes& routes, const Outdated& outdated,
    const char* method, const google::protobuf::MessageLite& request,
    const OnProgress& on_progress);

absl::Status CheckNames(const std::string& checkpoint,
                        const std::vector<std::string>& tables);

// Fails if one of `shards` is still at work on a checkpoint, which shard 0
// alone cannot tell.
absl::Status CheckIdle(const Cluster& cluster, Cluster::Shards shards,
                       const std::string& checkpoint);

absl::StatusOr<std::vector<CheckpointInfo>> ListCheckpoints(
    const Cluster& cluster);
absl::Status DeleteCheckpoint(const Cluster& cluster, const std::string& name);

}  // namespace sherwood::internal
