#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "sherwood/client_options.h"

namespace sherwood::internal {

// These are in the order of the enum.
inline constexpr std::array kTransportNames = {"auto", "grpc"};

// Returns the transport that the options name, or else the environment.
inline absl::StatusOr<Transport> TransportOf(const ClientOptions& options) {
  if (options.transport > Transport::kGrpc) return Invalid("unknown transport");
  if (options.transport) return *options.transport;
  const char* name = std::getenv("SHERWOOD_TRANSPORT");
  if (name == nullptr || *name == '\0') return Transport::kAuto;
  const auto found = std::ranges::find(kTransportNames, std::string_view(name));
  if (found == kTransportNames.end())
    return Invalid("SHERWOOD_TRANSPORT must be 'auto' or 'grpc', not '",
                   absl::CHexEscape(name), "'");
  return static_cast<Transport>(found - kTransportNames.begin());
}

}  // namespace sherwood::internal
