#pragma once

#include <atomic>
#include <csignal>

#include "absl/status/status.h"
#include "client/transport/interruption.h"

namespace sherwood::cli {

// Lets a command tidy up after Ctrl-C, SIGTERM or SIGHUP. The first such signal
// fails one wait for the servers, or one Check, with CANCELLED. A second ends
// the process.
class Interruptible {
 public:
  Interruptible() {
    struct sigaction note = {}, before = {};
    note.sa_handler = [](int) { signalled_ = true; };
    note.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      sigaction(signal, nullptr, &before);
      if (before.sa_handler != SIG_IGN) sigaction(signal, &note, nullptr);
    }
  }

  static absl::Status Check() {
    return signalled_.exchange(false) ? absl::CancelledError("interrupted")
                                      : absl::OkStatus();
  }

 private:
  static inline std::atomic<bool> signalled_ = false;
  const internal::Interruption waits_{[] { return !Check().ok(); }};
};

}  // namespace sherwood::cli
