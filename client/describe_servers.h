#pragma once

#include "sherwood/client.h"

namespace sherwood::internal {

// Checks that these servers answer, whatever has become of the rest of their
// cluster. It waits for followers to be ready.
absl::Status Ping(const std::string& servers, const ClientOptions& options);

// Returns whether the servers that a client is connected to are followers.
bool HasFollowers(const Client& client);

}  // namespace sherwood::internal
