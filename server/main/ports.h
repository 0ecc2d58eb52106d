#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/main/flags.h"
#include "server/metrics/metrics_endpoint.h"
#include "server/rpc/lane_server.h"
#include "server/rpc/rpc_server.h"

namespace sherwood {

// All that a server listens on: its metrics port, gRPC and the lanes.
class Ports {
 public:
  // Opens the metrics port, and checks the other addresses. The flags must
  // outlive it.
  static absl::StatusOr<std::unique_ptr<Ports>> Open(const ServerFlags& flags);

  Ports(const ServerFlags& flags, std::unique_ptr<Access> access);

  // Serves until Stop, and has the metrics port call `collect` and
  // `check_ready`. Returns the address, with the port that it got.
  absl::StatusOr<std::string> Serve(std::vector<HostedService> services,
                                    ServerMetrics::Collect collect,
                                    ServerMetrics::Check check_ready);
  // Returns once no call is being handled.
  void Stop();

  ServerMetrics& metrics() { return metrics_; }
  Transfers& transfers() { return transfers_; }

 private:
  const ServerFlags& flags_;
  const std::unique_ptr<Access> access_;
  ServerMetrics metrics_;
  std::unique_ptr<MetricsEndpoint> endpoint_;
  std::string address_;
  Transfers transfers_;
  std::unique_ptr<LaneServer> lanes_;
  std::unique_ptr<RpcServer> listener_;
};

}  // namespace sherwood
