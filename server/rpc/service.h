#pragma once

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "proto/rope.h"
#include "server/access/role.h"

namespace sherwood {

// Ends a call. It is called once, from any thread and at any later time, so a
// handler that has to wait need not hold a thread. Any error but UNKNOWN tells
// the caller that nothing has changed.
using Respond = std::function<void(const absl::StatusOr<Rope>& reply)>;

// Returns what to tell the caller of a change, given the outcome of its commit.
inline absl::Status AfterCommit(const absl::Status& committed) {
  if (committed.ok()) return committed;
  // Only the wait for other copies fails with UNAVAILABLE.
  const char* cause =
      absl::IsUnavailable(committed) ? "" : "the log is failing: ";
  return absl::UnknownError(cause + std::string(committed.message()));
}

using Handler =
    std::function<void(const Rope& request, const Respond& respond)>;

struct Method {
  Role needs;
  Handler handler;
  // A method whose replies may be large sets this, which bounds the reply to a
  // request. The handler is not called until there is memory for it.
  std::function<size_t(const Rope& request)> reply_bytes;
};

// A service's methods by their full paths, such as "/sherwood.v1.Rows/Pull".
using Service = std::map<std::string, Method>;

// Each service has threads of its own, so that none can starve another.
struct HostedService {
  Service service;
  unsigned threads;
};

}  // namespace sherwood
