#pragma once

#include <csignal>
#include <initializer_list>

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

 private:
  sigset_t set_;
};

}  // namespace sherwood
