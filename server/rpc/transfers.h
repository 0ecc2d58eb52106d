#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "server/rpc/budget.h"

namespace sherwood {

// The large requests and replies that are on their way, and the memory that
// they hold. It keeps a client that has frozen, or is slow, from holding others
// up. Thread-safe.
class Transfers {
 public:
  // After this long, a transfer is *late*, and may no longer hold others up.
  static constexpr std::chrono::milliseconds kPatience{750};
  // After this long, it is cancelled.
  static constexpr std::chrono::milliseconds kLongest{20'000};

  using Id = const void*;
  enum Direction : uint8_t { kRequest, kReply };
  struct Wanted {
    Direction direction;
    size_t bytes;
    std::string client;  // Empty if clients cannot be told apart.
    std::function<void()> cancel;
  };
  using Then = std::function<void(Budget::Grant)>;

  // Requests and replies each get this much.
  explicit Transfers(size_t bytes) : budgets_{Budget(bytes), Budget(bytes)} {}

  size_t limit_bytes() const { return budgets_[kRequest].limit_bytes(); }

  // Returns the memory if it is free now. Otherwise the transfer waits in line,
  // and `then` gets it, on any thread. While one of a client's transfers is
  // late its others wait, or each would hold the line up in its turn.
  Budget::Grant Begin(Id id, const Wanted& wanted, const Then& then)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void End(Id id) ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns memory for a call that waits on no client, or null if others are in
  // line or there is too little.
  Budget::Grant TakeIfFree(Direction direction, size_t bytes) {
    return budgets_[direction].Take(bytes);
  }

  // Whether any request or reply waits for memory.
  bool HasLine() const {
    return budgets_[kRequest].HasLine() || budgets_[kReply].HasLine();
  }

  // A server is *crowded* while it is near its memory limit. Transfers then get
  // only a quarter of their memory.
  void SetCrowded(bool is_crowded) {
    is_crowded_ = is_crowded;
    for (Budget& budget : budgets_)
      budget.Withhold(is_crowded ? limit_bytes() / 4 * 3 : 0);
  }

  bool is_crowded() const { return is_crowded_; }

  // Call this several times a second.
  void Watch(SteadyClock::time_point now) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Transfer {
    std::function<void()> cancel;  // Null once it has been called.
    std::string client;
    SteadyClock::time_point began = SteadyClock::now();
    bool is_late = false;
  };
  struct LateClient {
    size_t transfers = 0;
    std::vector<std::function<void()>> waiting;  // Each joins the line again.
  };

  void Join(Id id, const Wanted& wanted, const Then& then);
  bool Start(Id id, const Wanted& wanted, const Then& then)
      ABSL_LOCKS_EXCLUDED(mutex_);

  std::array<Budget, 2> budgets_;  // By direction.
  std::atomic<bool> is_crowded_ = false;
  Mutex mutex_;
  std::unordered_map<Id, Transfer> transfers_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, LateClient> late_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
