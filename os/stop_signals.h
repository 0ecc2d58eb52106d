#pragma once

#include <algorithm>
#include <csignal>
#include <initializer_list>

#include "base/clock.h"

namespace sherwood {

// Holds signals back until Wait. Make it before any thread starts.
class StopSignals {
 public:
  StopSignals(std::initializer_list<int> signals) {
    sigemptyset(&set_);
    for (const int signal : signals) sigaddset(&set_, signal);
    pthread_sigmask(SIG_BLOCK, &set_, nullptr);
  }

  int Wait() const {
    int signal = 0;
    sigwait(&set_, &signal);
    return signal;
  }

  // Returns whether a signal came before the deadline.
  bool WaitUntil(SteadyClock::time_point deadline) const {
    const int64_t left_ns = std::max<int64_t>(
        (deadline - SteadyClock::now()) / std::chrono::nanoseconds(1), 0);
    const timespec left = {left_ns / 1'000'000'000, left_ns % 1'000'000'000};
    return sigtimedwait(&set_, nullptr, &left) > 0;
  }

 private:
  sigset_t set_;
};

}  // namespace sherwood
