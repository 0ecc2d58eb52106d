#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/random_id.h"
#include "core/limits.h"

namespace sherwood::internal {

// Hands out the ids by which slots recognize retries. Since a writer has one
// piece in flight at a time, pieces may overtake each other and a slot still
// remembers just one number for each writer. Thread-safe.
class WriterPool {
 public:
  struct Id {
    uint64_t writer;
    uint64_t sequence;
  };
  struct Return {
    WriterPool* pool;
    void operator()(Id* id) const {
      const MutexLock lock(pool->mutex_);
      pool->idle_.emplace_back(id);
    }
  };
  // Hold a lease for as long as the piece may be sent again.
  using Lease = std::unique_ptr<Id, Return>;

  // Sequences follow the servers' clock, so `own_clock` may start anywhere.
  explicit WriterPool(WallClock own_clock) : own_clock_(std::move(own_clock)) {}

  void SetServerTime(uint64_t time_us) {
    const MutexLock lock(mutex_);
    offset_us_ = time_us - own_clock_();
  }

  Lease Take() {
    const MutexLock lock(mutex_);
    const uint64_t now_us = own_clock_() + offset_us_;
    // A writer that is ahead was stamped by a clock that has since been set
    // back, or by another server's. It is kept for when that time is seen
    // again.
    const uint64_t latest_us = now_us + kRetryWindow.count() / 4;
    auto chosen = idle_.end();
    for (auto id = idle_.begin(); id != idle_.end(); ++id) {
      if ((*id)->sequence <= latest_us &&
          (chosen == idle_.end() || (*id)->sequence > (*chosen)->sequence))
        chosen = id;
    }
    if (chosen == idle_.end())
      chosen = idle_.insert(chosen, std::make_unique<Id>(Id{RandomId(), 0}));
    Lease lease(chosen->release(), Return{this});
    idle_.erase(chosen);
    lease->sequence = std::max(lease->sequence + 1, now_us);
    return lease;
  }

 private:
  const WallClock own_clock_;
  Mutex mutex_;
  uint64_t offset_us_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::unique_ptr<Id>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
