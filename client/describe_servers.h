#pragma once

#include "sherwood/admin.h"

namespace sherwood::internal {

// Whether these servers answer, whatever has become of the rest of their
// cluster.
absl::Status Ping(const std::string& servers, const ClientOptions& options);

}  // namespace sherwood::internal
