#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/clock.h"
#include "core/mutex.h"
#include "core/random_id.h"

namespace sherwood::internal {

// Names for writes. Since a writer has one piece in flight at a time, pieces
// may overtake each other and a slot still remembers just one number for each
// writer. Thread-safe.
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
  // Hold it for as long as the piece may be sent again.
  using Lease = std::unique_ptr<Id, Return>;

  explicit WriterPool(WallClock server_clock)
      : server_clock_(std::move(server_clock)) {}

  Lease Take() {
    const MutexLock lock(mutex_);
    if (idle_.empty()) idle_.push_back(std::make_unique<Id>(Id{RandomId(), 0}));
    Lease lease(idle_.back().release(), Return{this});
    idle_.pop_back();
    lease->sequence = std::max(lease->sequence + 1, server_clock_());
    return lease;
  }

 private:
  const WallClock server_clock_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Id>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
