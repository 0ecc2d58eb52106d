#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace sherwood {

// A bound on the bytes that calls hold at once. Thread-safe.
class Budget {
 public:
  // Returns its bytes when the last copy goes, even after the budget has.
  using Grant = std::shared_ptr<const void>;

  explicit Budget(size_t limit_bytes) : limit_bytes_(limit_bytes) {}

  // Null if the bytes are not to be had.
  Grant Take(size_t bytes) {
    size_t held = held_->load();
    do {
      if (held + bytes > limit_bytes_) return nullptr;
    } while (!held_->compare_exchange_weak(held, held + bytes));
    return {this, [held = held_, bytes](const void*) { *held -= bytes; }};
  }

 private:
  const size_t limit_bytes_;
  const std::shared_ptr<std::atomic<size_t>> held_ = std::make_shared<std::atomic<size_t>>(0);
};

}  // namespace sherwood
