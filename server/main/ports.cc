#include "server/main/ports.h"

#include <cstdio>

#include "base/status.h"
#include "server/main/listen_address.h"

namespace sherwood {
namespace {

absl::StatusOr<std::string> Resolve(const ServerFlags& flags,
                                    const std::string& address) {
  return ResolveListenAddress(address, flags.insecure || flags.access.closed());
}

absl::StatusOr<std::vector<std::string>> AddressesOf(
    const ServerFlags& flags, const std::string& resolved) {
  std::vector<std::string> addresses = {resolved};
  if (!flags.unix_socket.empty()) {
    ASSIGN_OR_RETURN(addresses.emplace_back(),
                     ResolveSocketPath(flags.unix_socket));
  }
  return addresses;
}

// Launchers wait for these lines, the only ones on standard output. Returns the
// address, with the port that it got.
std::string Announce(const ServerFlags& flags, const char* what,
                     const std::string& address, uint16_t port) {
  std::string bound =
      absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
  // A container's log has both streams.
  std::printf(flags.log_format == "json" ? "{\"message\":\"%s on %s\"}\n"
                                         : "%s on %s\n",
              what, bound.c_str());
  std::fflush(stdout);
  return bound;
}

// Returns null if the server has no metrics port.
absl::StatusOr<std::unique_ptr<MetricsEndpoint>> StartEndpoint(
    const ServerFlags& flags, const Access& access, ServerMetrics& metrics) {
  if (flags.metrics_listen.empty()) return nullptr;
  ASSIGN_OR_RETURN(const std::string address,
                   Resolve(flags, flags.metrics_listen));
  ASSIGN_OR_RETURN(auto endpoint,
                   MetricsEndpoint::Start(address, access, metrics));
  Announce(flags, "metrics", address, endpoint->port());
  return endpoint;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Ports>> Ports::Open(const ServerFlags& flags) {
  ASSIGN_OR_RETURN(auto access, Access::Open(flags.access));
  auto ports = std::make_unique<Ports>(flags, std::move(access));
  ASSIGN_OR_RETURN(ports->endpoint_,
                   StartEndpoint(flags, *ports->access_, ports->metrics_));
  ASSIGN_OR_RETURN(ports->address_, Resolve(flags, flags.listen));
  RETURN_IF_ERROR(AddressesOf(flags, ports->address_).status());
  return ports;
}

Ports::Ports(const ServerFlags& flags, std::unique_ptr<Access> access)
    : flags_(flags),
      access_(std::move(access)),
      metrics_(flags.shard, flags.cluster.elastic() ? 0 : flags.shards,
               *access_),
      transfers_(flags.memory.request_bytes / 2) {}

absl::StatusOr<std::string> Ports::Serve(std::vector<HostedService> services,
                                         ServerMetrics::Collect collect,
                                         ServerMetrics::Check check_ready) {
  // The addresses are checked again, since another server may have taken the
  // socket during recovery.
  ASSIGN_OR_RETURN(const auto addresses, AddressesOf(flags_, address_));
  auto lanes =
      std::make_unique<LaneServer>(services, flags_.memory.lane_bytes(),
                                   transfers_, *access_, metrics_.rpcs());
  ASSIGN_OR_RETURN(listener_, RpcServer::Start(addresses, transfers_, *access_,
                                               metrics_.rpcs(), *lanes,
                                               std::move(services)));
  lanes_ = std::move(lanes);
  metrics_.Attach(std::move(collect), std::move(check_ready));
  std::string bound =
      Announce(flags_, "listening", address_, listener_->port());
  lanes_->Start(bound, flags_.unix_socket);
  return bound;
}

void Ports::Stop() {
  lanes_->Stop();
  listener_ = nullptr;
  lanes_ = nullptr;
}

}  // namespace sherwood
