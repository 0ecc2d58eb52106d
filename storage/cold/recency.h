#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <vector>

namespace sherwood {

// Tracks roughly how long ago each key was used. Pulls count too, although they
// leave no trace in a row. There is one byte for each value of a short hash, so
// a key may seem more recent than it is. Thread-safe.
class Recency {
 public:
  explicit Recency(size_t most_bytes) : stamps_(std::bit_floor(most_bytes)) {}

  void NoteUse(uint64_t hash) {
    stamps_[hash & (stamps_.size() - 1)].store(
        now_.load(std::memory_order_relaxed), std::memory_order_relaxed);
  }
  // Returns the age in ticks. A row in memory is spilled long before its age
  // would wrap around.
  uint8_t AgeOf(uint64_t hash) const {
    return now_.load(std::memory_order_relaxed) -
           stamps_[hash & (stamps_.size() - 1)].load(std::memory_order_relaxed);
  }
  void Tick() { now_.fetch_add(1, std::memory_order_relaxed); }

  size_t bytes() const { return stamps_.size(); }

 private:
  std::vector<std::atomic<uint8_t>> stamps_;
  std::atomic<uint8_t> now_ = 1;
};

}  // namespace sherwood
