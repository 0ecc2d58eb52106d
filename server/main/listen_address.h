#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace sherwood {

// Resolves `address` to the one that the server will bind, so that what is
// checked is what is used: it must be free, and loopback unless
// `any_host`.
absl::StatusOr<std::string> ResolveListenAddress(const std::string& address,
                                                 bool any_host);

// Returns the address for a Unix socket at `path`. It removes a socket there
// that nothing serves on any more.
absl::StatusOr<std::string> ResolveSocketPath(const std::string& path);

}  // namespace sherwood
