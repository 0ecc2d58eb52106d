#pragma once

#include <string>

#include "base/clock.h"
#include "transport/identity.h"

namespace sherwood::internal {

// gRPC reports a failed handshake as it does a server that is down. This tries
// one of its own, which sends no token, and returns UNAUTHENTICATED with the
// cause if the two sides' settings can never meet. OK says nothing.
absl::Status ProbeTls(const std::string& address, const Identity& identity,
                      SteadyClock::time_point deadline);

}  // namespace sherwood::internal
