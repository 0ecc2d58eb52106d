#pragma once

#include <thread>
#include <vector>

#include "server/follower/follower.h"
#include "server/main/flags.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"

namespace sherwood {

// A follower's parts, put together. Like ShardServer, it knows nothing of the
// process.
class FollowerServer {
 public:
  // The flags must outlive it.
  explicit FollowerServer(const ServerFlags& flags);

  // Begins to follow, and returns what is to be served. The rows' memory must
  // have its limits by now.
  absl::StatusOr<std::vector<HostedService>> Start(RpcMetrics& metrics);
  // Stops following. It hangs if a folder of checkpoints does.
  void StopWork() { source_ = {}; }

  Follower& follower() { return follower_; }

 private:
  absl::Status StartOnCheckpoints();
  absl::Status StartOnCluster();

  const ServerFlags& flags_;
  Follower follower_;
  std::jthread source_;
};

}  // namespace sherwood
