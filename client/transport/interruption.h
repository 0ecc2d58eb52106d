#pragma once

#include <functional>
#include <utility>

#include "base/clock.h"

namespace sherwood::internal {

// Lets a thread's waits be interrupted. While an Interruption exists, its
// thread's waits for servers call `asked` now and then. If that returns true,
// the wait's RPCs are cancelled and it fails with CANCELLED. It is how Python
// gets to run its signal handlers.
class Interruption {
 public:
  explicit Interruption(std::function<bool()> asked)
      : asked_(std::move(asked)), outer_(std::exchange(current_, this)) {}
  Interruption(const Interruption&) = delete;
  ~Interruption() { current_ = outer_; }

  // Returns when the calling thread should next call Asked.
  static SteadyClock::time_point NextLook() {
    return current_ ? current_->next_look_ : SteadyClock::time_point::max();
  }

  static bool Asked(SteadyClock::time_point now) {
    if (now < NextLook()) return false;
    current_->next_look_ = now + kLookEvery;
    return current_->asked_();
  }

  // Asks at once. Call it before a step that cannot be taken back.
  static bool AskedNow() { return current_ != nullptr && current_->asked_(); }

 private:
  static constexpr std::chrono::milliseconds kLookEvery{50};
  static inline thread_local Interruption* current_ = nullptr;

  const std::function<bool()> asked_;
  Interruption* const outer_;
  SteadyClock::time_point next_look_ = SteadyClock::now() + kLookEvery;
};

}  // namespace sherwood::internal
