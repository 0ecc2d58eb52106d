#include "client/transport/fork_guard.h"

#include <pthread.h>

#include <atomic>

namespace sherwood::internal {
namespace {

std::atomic<bool> forked = false;

}  // namespace

void WatchForForks() {
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

absl::Status CheckNotForked() {
  if (!forked) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked after its parent connected to Sherwood, and "
      "gRPC would hang in it: "
      "spawn workers instead, or fork before connecting");
}

}  // namespace sherwood::internal
