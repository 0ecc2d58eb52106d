#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/access/access.h"
#include "server/rpc/lane_server.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"
#include "server/rpc/transfers.h"

namespace sherwood {

// Serves handlers over gRPC, with health checks and reflection, to the callers
// that `access` lets in. Replies carry the offers of `lanes`.
class RpcServer {
 public:
  // Large requests wait with their senders until `transfers` has room for them.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      std::span<const std::string> addresses, Transfers& transfers,
      const Access& access, RpcMetrics& metrics, LaneServer& lanes,
      std::vector<HostedService> services);

  // Gives calls in flight a few seconds to end, then cancels them.
  virtual ~RpcServer() = default;

  // The port of the first address.
  virtual uint16_t port() const = 0;
};

}  // namespace sherwood
