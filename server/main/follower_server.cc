#include "server/main/follower_server.h"

#include "core/status.h"
#include "server/follower/cluster_source.h"
#include "server/service/follower_service.h"

namespace sherwood {

FollowerServer::FollowerServer(const ServerFlags& flags)
    : flags_(flags),
      follower_(flags.follower, flags.shard,
                SlotMap::Fixed(flags.slots, flags.shards)) {}

absl::StatusOr<std::vector<HostedService>> FollowerServer::Start(
    RpcMetrics& metrics) {
  RETURN_IF_ERROR(StartSource());
  return FollowerServices(follower_, flags_.memory, metrics, flags_.threads);
}

absl::Status FollowerServer::StartSource() {
  const FollowerOptions& options = flags_.follower;
  if (options.servers.empty())
    return absl::UnimplementedError("--follow-checkpoints");
  ASSIGN_OR_RETURN(const auto identity,
                   internal::Identity::Load(options.to_servers));
  source_ = std::jthread([this, identity](const std::stop_token& stop) {
    FollowCluster(follower_, identity, stop);
  });
  return absl::OkStatus();
}

}  // namespace sherwood
