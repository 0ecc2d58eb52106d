#pragma once

#include <cstdint>
#include <map>

#include "absl/status/status.h"
#include "base/mutex.h"

namespace sherwood::internal {

// Failures of asynchronous pushes that nobody has been told of. Thread-safe.
class Unreported {
 public:
  // Returns a number for Remove, which is never 0.
  uint64_t Add(const absl::Status& failure) {
    const MutexLock lock(mutex_);
    // A failure past the bound cannot be removed, so none can go unreported.
    if (failures_.size() < kMost) {
      failures_[++added_] = failure;
    } else {
      failures_.emplace(UINT64_MAX, failure);
      ++added_;
    }
    return added_;
  }

  void Remove(uint64_t number) {
    const MutexLock lock(mutex_);
    failures_.erase(number);
  }

  // Returns the first failure, and forgets them all.
  absl::Status Take() {
    const MutexLock lock(mutex_);
    absl::Status first =
        failures_.empty() ? absl::OkStatus() : failures_.begin()->second;
    failures_.clear();
    return first;
  }

 private:
  static constexpr size_t kMost = 1024;

  Mutex mutex_;
  std::map<uint64_t, absl::Status> failures_ ABSL_GUARDED_BY(mutex_);
  uint64_t added_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace sherwood::internal
