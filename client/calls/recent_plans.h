#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <span>

#include "base/mutex.h"
#include "batch/key_plan.h"

namespace sherwood::internal {

// The plans of a client's latest training pulls. A trainer soon pushes the keys
// that it has pulled, and the push then need not route them again. Thread-safe.
class RecentPlans {
 public:
  using Plan = std::shared_ptr<const KeyPlan>;

  void Keep(Plan plan) {
    if (plan->bytes() > kMostBytes) return;
    const MutexLock lock(mutex_);
    bytes_ += plan->bytes();
    plans_.push_back(std::move(plan));
    for (; plans_.size() > kMostPlans || bytes_ > kMostBytes;
         plans_.pop_front())
      bytes_ -= plans_.front()->bytes();
  }

  // Returns a plan for these keys: a kept one, which is then forgotten, or else
  // a new one.
  Plan TakeOrMake(std::span<const TableKeys> tables, uint32_t slots) {
    for (Plan& plan : Kept()) {
      if (!plan->Matches(tables)) continue;
      const MutexLock lock(mutex_);
      bytes_ -= std::erase(plans_, plan) * plan->bytes();
      return std::move(plan);
    }
    return std::make_shared<const KeyPlan>(tables, slots);
  }

 private:
  static constexpr size_t kMostPlans = 8;
  static constexpr size_t kMostBytes = 128 << 20;

  // Copies the list, since comparing keys takes too long to hold the lock.
  std::vector<Plan> Kept() {
    const MutexLock lock(mutex_);
    return {plans_.begin(), plans_.end()};
  }

  Mutex mutex_;
  std::deque<Plan> plans_ ABSL_GUARDED_BY(mutex_);  // The oldest is first.
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace sherwood::internal
