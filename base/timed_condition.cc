#include "base/timed_condition.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "absl/time/time.h"

namespace sherwood {

bool TimedCondition::WaitUntil(MutexLock& lock,
                               SteadyClock::time_point deadline,
                               const std::stop_token& stop,
                               absl::FunctionRef<bool()> is_done) {
  const std::stop_callback on_stop(stop, [this] { NotifyAll(); });
  for (bool has_time = true;;) {
    // A stop is requested without the lock, so this must be read before it.
    const uint32_t seen = notifications_;
    if (is_done()) return true;
    if (!has_time || stop.stop_requested()) return false;
    has_time = AwaitChange(lock, seen, deadline);
  }
}

void TimedCondition::Notify(int waiters) {
  ++notifications_;
  if (waiters_ > 0)
    syscall(SYS_futex, &notifications_, FUTEX_WAKE_PRIVATE, waiters);
}

bool TimedCondition::AwaitChange(MutexLock& lock, uint32_t seen,
                                 SteadyClock::time_point deadline) {
  // This operation takes a time on CLOCK_MONOTONIC, which is SteadyClock.
  const timespec until =
      absl::ToTimespec(absl::FromChrono(deadline.time_since_epoch()));
  ++waiters_;
  lock.unlock();
  syscall(SYS_futex, &notifications_, FUTEX_WAIT_BITSET_PRIVATE, seen, &until,
          nullptr, FUTEX_BITSET_MATCH_ANY);
  lock.lock();
  --waiters_;
  return SteadyClock::now() < deadline;
}

}  // namespace sherwood
