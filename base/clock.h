#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

namespace sherwood {

// Returns microseconds since 1970. Code takes one as a parameter, so that tests
// can move time.
using WallClock = std::function<uint64_t()>;

inline uint64_t SystemMicros() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

using SteadyClock = std::chrono::steady_clock;

// One moment on both clocks. Only the steady one is never set.
struct Now {
  uint64_t wall_us = 0;
  SteadyClock::time_point steady;
};

}  // namespace sherwood
