#include "server/rpc/budget.h"

#include <algorithm>
#include <deque>
#include <list>
#include <utility>

#include "base/mutex.h"

namespace sherwood {

class Budget::Ledger : public std::enable_shared_from_this<Ledger> {
 public:
  struct Waiter {
    size_t bytes;
    std::function<void(Grant)> then;
  };

  explicit Ledger(size_t bytes)
      : limit_bytes_(bytes), free_bytes_(bytes), free_aside_bytes_(bytes) {}

  Grant Take(size_t bytes) {
    const MutexLock lock(mutex_);
    return line_.empty() && Fits(bytes) ? GrantOf(bytes) : nullptr;
  }

  bool HasLine() {
    const MutexLock lock(mutex_);
    return !line_.empty();
  }

  void Join(Waiter waiter) {
    {
      const MutexLock lock(mutex_);
      line_.push_back(std::move(waiter));
    }
    Serve();
  }

  void Withhold(size_t bytes) {
    {
      const MutexLock lock(mutex_);
      withheld_bytes_ = bytes;
    }
    Serve();
  }

  void SetAsideOlderThan(SteadyClock::time_point time) {
    {
      const MutexLock lock(mutex_);
      for (Held& held : held_) {
        if (held.since >= time || returned_ >= time || line_.empty()) break;
        if (held.is_aside || held.bytes > free_aside_bytes_) continue;
        held.is_aside = true;
        free_aside_bytes_ -= held.bytes;
        free_bytes_ += held.bytes;
      }
    }
    Serve();
  }

 private:
  struct Held {
    size_t bytes;
    SteadyClock::time_point since;
    bool is_aside = false;
  };

  bool Fits(size_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::min(bytes + withheld_bytes_, limit_bytes_) <= free_bytes_;
  }

  Grant GrantOf(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    free_bytes_ -= bytes;
    const auto held = held_.insert(held_.end(), {bytes, SteadyClock::now()});
    return {this, [self = shared_from_this(), held](const void*) {
              self->Return(held);
            }};
  }

  void Return(std::list<Held>::iterator held) {
    {
      const MutexLock lock(mutex_);
      (held->is_aside ? free_aside_bytes_ : free_bytes_) += held->bytes;
      held_.erase(held);
      if (!line_.empty()) returned_ = SteadyClock::now();
    }
    Serve();
  }

  void Serve() {
    for (MutexLock lock(mutex_); !line_.empty() && Fits(line_.front().bytes);
         lock.lock()) {
      const Waiter next = std::move(line_.front());
      line_.pop_front();
      Grant grant = GrantOf(next.bytes);
      lock.unlock();
      next.then(std::move(grant));
    }
  }

  const size_t limit_bytes_;
  Mutex mutex_;
  size_t withheld_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t free_bytes_ ABSL_GUARDED_BY(mutex_);
  size_t free_aside_bytes_ ABSL_GUARDED_BY(mutex_);
  std::list<Held> held_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  // When bytes last came back while calls were waiting.
  SteadyClock::time_point returned_ ABSL_GUARDED_BY(mutex_);
  std::deque<Waiter> line_ ABSL_GUARDED_BY(mutex_);
};

Budget::Budget(size_t limit_bytes)
    : limit_bytes_(limit_bytes),
      ledger_(std::make_shared<Ledger>(limit_bytes)) {}

Budget::Grant Budget::Take(size_t bytes) {
  return ledger_->Take(std::min(bytes, limit_bytes_));
}

bool Budget::HasLine() const { return ledger_->HasLine(); }

void Budget::Withhold(size_t bytes) { ledger_->Withhold(bytes); }

void Budget::SetAsideOlderThan(SteadyClock::time_point time) {
  ledger_->SetAsideOlderThan(time);
}

void Budget::TakeWhenFree(size_t bytes, std::function<void(Grant)> then) {
  ledger_->Join({std::min(bytes, limit_bytes_), std::move(then)});
}

}  // namespace sherwood
