#pragma once

#include <thread>
#include <vector>

#include "server/follower/follower.h"
#include "server/main/flags.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"

namespace sherwood {

// A follower's parts, put together. As ShardServer, it knows nothing of the
// process.
class FollowerServer {
 public:
  // The flags must outlive it.
  explicit FollowerServer(const ServerFlags& flags);

  // For once the rows' memory has its limits. Begins to follow, and returns
  // what is to be served.
  absl::StatusOr<std::vector<HostedService>> Start(RpcMetrics& metrics);
  // It may hang on a folder of checkpoints.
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
