#include "server/main/follower_server.h"

#include "base/status.h"
#include "s3/open_location.h"
#include "server/follower/checkpoint_source.h"
#include "server/follower/cluster_source.h"
#include "server/service/follower_service.h"

namespace sherwood {

FollowerServer::FollowerServer(const ServerFlags& flags)
    : flags_(flags),
      follower_(flags.follower, flags.shard,
                SlotMap::Fixed(flags.slots, flags.shards)) {}

absl::StatusOr<std::vector<HostedService>> FollowerServer::Start(
    RpcMetrics& metrics) {
  RETURN_IF_ERROR(flags_.follower.servers.empty() ? StartOnCheckpoints()
                                                  : StartOnCluster());
  return FollowerServices(follower_, flags_.memory, metrics, flags_.threads);
}

absl::Status FollowerServer::StartOnCheckpoints() {
  ASSIGN_OR_RETURN(auto store, OpenLocation(flags_.follower.checkpoints));
  source_ = std::jthread([this, store](const std::stop_token& stop) {
    FollowCheckpoints(follower_, CheckpointDirectory(store), stop);
  });
  return absl::OkStatus();
}

absl::Status FollowerServer::StartOnCluster() {
  ASSIGN_OR_RETURN(const auto identity,
                   internal::Identity::Load(flags_.follower.to_servers));
  source_ = std::jthread([this, identity](const std::stop_token& stop) {
    FollowCluster(follower_, identity, stop);
  });
  return absl::OkStatus();
}

}  // namespace sherwood
