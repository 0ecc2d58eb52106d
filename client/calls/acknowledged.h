#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "core/mutex.h"
#include "core/slot_map.h"

namespace sherwood::internal {

// The latest write that each slot has acknowledged to this client. Thread-safe.
class Acknowledged {
 public:
  explicit Acknowledged(uint32_t slots) : marks_(slots) {}

  void Add(std::span<const SlotMark> marks) {
    const MutexLock lock(mutex_);
    for (const auto& [slot, mark] : marks) {
      Mark& own = marks_[slot];
      // Two epochs mean that one was lost, whichever reply came first. No slot
      // reaches this position, so the next call finds out.
      const bool conflict = own.epoch != 0 && own.epoch != mark.epoch;
      own = {mark.epoch,
             conflict ? UINT64_MAX : std::max(own.position, mark.position)};
    }
  }

  std::vector<SlotMark> In(std::span<const uint32_t> slots) const {
    std::vector<SlotMark> marks;
    marks.reserve(slots.size());
    const MutexLock lock(mutex_);
    for (const uint32_t slot : slots) {
      if (marks_[slot].epoch != 0) marks.push_back({slot, marks_[slot]});
    }
    return marks;
  }

  std::vector<SlotMark> All() const {
    std::vector<SlotMark> marks;
    const MutexLock lock(mutex_);
    for (uint32_t slot = 0; slot < marks_.size(); ++slot) {
      if (marks_[slot].epoch != 0) marks.push_back({slot, marks_[slot]});
    }
    return marks;
  }

  void Forget(std::span<const uint32_t> slots) {
    const MutexLock lock(mutex_);
    for (const uint32_t slot : slots) marks_[slot] = {};
  }

 private:
  mutable Mutex mutex_;
  std::vector<Mark> marks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
