#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "core/slot_map.h"

namespace sherwood::internal {

// The latest write that each slot has acknowledged to this client. Thread-safe.
//
// Replies from two lives of a slot can come in either order, so it keeps a mark
// for each epoch, until a later life has vouched for that.
class Acknowledged {
 public:
  explicit Acknowledged(uint32_t slots) : marks_(slots) {}

  // Records the marks that a write has returned. Its request carried `seen`, so
  // the slots that applied it have vouched for those marks.
  void Add(std::span<const SlotMark> applied,
           std::span<const SlotMark> seen = {}) {
    const MutexLock lock(mutex_);
    for (const SlotMark& entry : applied) {
      std::vector<Mark>& own = marks_[entry.slot];
      const auto same = std::ranges::find(own, entry.mark.epoch, &Mark::epoch);
      if (same == own.end()) {
        own.push_back(entry.mark);
      } else {
        same->position = std::max(same->position, entry.mark.position);
      }
      if (own.size() == 1) continue;
      std::erase_if(own, [&](Mark mark) {
        return mark.epoch != entry.mark.epoch &&
               std::ranges::count(seen, SlotMark{entry.slot, mark}) > 0;
      });
    }
  }

  std::vector<SlotMark> In(std::span<const uint32_t> slots) const {
    std::vector<SlotMark> marks;
    marks.reserve(slots.size());
    const MutexLock lock(mutex_);
    for (const uint32_t slot : slots) {
      for (const Mark mark : marks_[slot]) marks.push_back({slot, mark});
    }
    return marks;
  }

  void Forget(std::span<const uint32_t> slots) {
    const MutexLock lock(mutex_);
    for (const uint32_t slot : slots) marks_[slot].clear();
  }

 private:
  mutable Mutex mutex_;
  std::vector<std::vector<Mark>> marks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
