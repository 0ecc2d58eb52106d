#pragma once

#include <stop_token>

#include "absl/functional/function_ref.h"
#include "base/clock.h"
#include "base/timed_condition.h"

namespace sherwood {

// Waits for so long, and returns false if the caller is to give up instead.
using Pause = absl::FunctionRef<bool(SteadyClock::duration)>;

// Sleeps for `time`. Returns false if a stop was requested.
inline bool Sleep(const std::stop_token& stop, SteadyClock::duration time) {
  Mutex mutex;
  MutexLock lock(mutex);
  TimedCondition().WaitUntil(lock, SteadyClock::now() + time, stop,
                             [] { return false; });
  return !stop.stop_requested();
}

}  // namespace sherwood
