#pragma once

#include <atomic>
#include <cstdint>
#include <stop_token>

#include "absl/functional/function_ref.h"
#include "base/clock.h"
#include "base/mutex.h"

namespace sherwood {

// A condition variable for waits that have a time limit. The standard ones go
// by the time of day if their library was built for a glibc before 2.30, as
// conda's is. Setting the clock back would then prolong every wait.
class TimedCondition {
 public:
  void NotifyOne() { Notify(1); }
  void NotifyAll() { Notify(INT32_MAX); }

  // Releases `lock` until a notification, the deadline, or a spurious wakeup.
  // Returns false if the deadline has passed.
  bool WaitUntil(MutexLock& lock, SteadyClock::time_point deadline) {
    return AwaitChange(lock, notifications_, deadline);
  }

  // Waits until `is_done`, the deadline or a stop. Returns the last result of
  // `is_done`, which is called under the lock.
  bool WaitUntil(MutexLock& lock, SteadyClock::time_point deadline,
                 const std::stop_token& stop,
                 absl::FunctionRef<bool()> is_done);

 private:
  void Notify(int waiters);
  bool AwaitChange(MutexLock& lock, uint32_t seen,
                   SteadyClock::time_point deadline);

  std::atomic<uint32_t> notifications_ = 0;  // A futex.
  std::atomic<uint32_t> waiters_ = 0;
};

}  // namespace sherwood
