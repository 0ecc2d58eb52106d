#pragma once

#include <condition_variable>
#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/mutex.h"

namespace sherwood {

// Lends idle cores to large requests. Thread-safe.
class Crew {
 public:
  // Callers and their helpers together keep at most this many cores busy.
  explicit Crew(unsigned cores);

  // Calls `work` here, and on up to `wanted_helpers` other threads if cores are
  // idle. Each call should take tasks until none is left, since a helper may
  // come late or not at all. Returns once all the calls have.
  void Run(size_t wanted_helpers, absl::FunctionRef<void()> work)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Job {
    absl::FunctionRef<void()> work;
    size_t working = 0;  // How many helpers are in `work`.
  };

  void Help(const std::stop_token& stop) ABSL_LOCKS_EXCLUDED(mutex_);

  const size_t cores_;
  Mutex mutex_;  // It is never held with another.
  std::condition_variable_any invited_;
  std::condition_variable finished_;
  std::deque<Job*> invitations_ ABSL_GUARDED_BY(mutex_);
  // Callers, helpers at work, and invitations.
  size_t busy_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace sherwood
