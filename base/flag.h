#pragma once

#include <atomic>

namespace sherwood {

// A bit that many threads set, and that is read far more often than it changes.
// Setting it again writes nothing, so its cache line stays shared.
class Flag {
 public:
  explicit Flag(bool is_set = false) : is_set_(is_set) {}

  explicit operator bool() const { return is_set_; }
  void Set(bool value = true) {
    if (is_set_ != value) is_set_ = value;
  }
  // Clears the bit, and returns what it was.
  bool Take() { return is_set_ && is_set_.exchange(false); }

 private:
  std::atomic<bool> is_set_;
};

}  // namespace sherwood
