#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "server/rpc/service.h"

namespace sherwood {

// Runs the calls that wait for the disk, so that those which need none find
// their own threads free. Threads start as they are needed. Thread-safe.
class DiskThreads {
 public:
  DiskThreads(size_t most_threads, size_t most_request_bytes)
      : most_threads_(most_threads), most_request_bytes_(most_request_bytes) {}

  // If too many bytes of requests are waiting already, the caller's thread does
  // it. That holds up further requests.
  void Run(const Handler& handler, const Rope& request, const Respond& respond)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Call {
    Handler handler;
    Rope request;
    Respond respond;
  };

  void Work(const std::stop_token& stop) ABSL_LOCKS_EXCLUDED(mutex_);

  const size_t most_threads_;
  const size_t most_request_bytes_;
  Mutex mutex_;  // It is never held with another.
  std::condition_variable_any has_call_;
  std::deque<Call> calls_ ABSL_GUARDED_BY(mutex_);
  size_t waiting_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t unfinished_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
