#include "server/service/budget.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "core/mutex.h"

namespace sherwood {

class Budget::Ledger : public std::enable_shared_from_this<Ledger> {
 public:
  struct Waiter {
    size_t bytes;
    std::function<void(Grant)> then;
  };

  explicit Ledger(size_t bytes) : free_bytes_(bytes) {}

  Grant Take(size_t bytes) {
    const MutexLock lock(mutex_);
    if (!line_.empty() || bytes > free_bytes_) return nullptr;
    free_bytes_ -= bytes;
    return GrantOf(bytes);
  }

  void Join(Waiter waiter) {
    {
      const MutexLock lock(mutex_);
      line_.push_back(std::move(waiter));
    }
    Serve(0);
  }

 private:
  Grant GrantOf(size_t bytes) {
    return {this, [self = shared_from_this(), bytes](const void*) {
              self->Serve(bytes);
            }};
  }

  void Serve(size_t returned_bytes) {
    while (const std::optional<Waiter> next =
               NextInLine(std::exchange(returned_bytes, 0)))
      next->then(GrantOf(next->bytes));
  }

  std::optional<Waiter> NextInLine(size_t returned_bytes) {
    const MutexLock lock(mutex_);
    free_bytes_ += returned_bytes;
    if (line_.empty() || line_.front().bytes > free_bytes_) return std::nullopt;
    Waiter next = std::move(line_.front());
    line_.pop_front();
    free_bytes_ -= next.bytes;
    return next;
  }

  Mutex mutex_;
  size_t free_bytes_ ABSL_GUARDED_BY(mutex_);
  std::deque<Waiter> line_ ABSL_GUARDED_BY(mutex_);
};

Budget::Budget(size_t limit_bytes)
    : limit_bytes_(limit_bytes),
      ledger_(std::make_shared<Ledger>(limit_bytes)) {}

Budget::Grant Budget::Take(size_t bytes) {
  return ledger_->Take(std::min(bytes, limit_bytes_));
}

void Budget::TakeWhenFree(size_t bytes, std::function<void(Grant)> then) {
  ledger_->Join({std::min(bytes, limit_bytes_), std::move(then)});
}

}  // namespace sherwood
