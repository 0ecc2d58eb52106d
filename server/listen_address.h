#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace sherwood {

// Resolves `address` to the one that the server will bind, so that what is
// checked is what is used: it must be loopback unless `insecure`, and free.
absl::StatusOr<std::string> ResolveListenAddress(const std::string& address,
                                                 bool insecure);

}  // namespace sherwood
