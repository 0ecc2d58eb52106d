#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "base/clock.h"

namespace sherwood {

// A bound on the bytes that calls hold at once. A call that wants more than the
// whole budget gets all of it, and so runs alone. Thread-safe.
class Budget {
 public:
  // A grant returns its bytes when its last copy is destroyed, and may outlive
  // the budget.
  using Grant = std::shared_ptr<const void>;

  explicit Budget(size_t limit_bytes);

  // Returns null if the bytes are not free now.
  Grant Take(size_t bytes);

  // Waits in line without holding a thread: `then` runs here, or on the thread
  // that frees the bytes.
  void TakeWhenFree(size_t bytes, std::function<void(Grant)> then);

  // Whether anyone waits.
  bool HasLine() const;

  // From now on, calls share this much less. One that wants more than the rest
  // runs alone.
  void Withhold(size_t bytes);

  // If the line has not moved since `time`, this gives it the bytes of older
  // grants, as if those had ended. As much again as the limit may be held in
  // that way. It is for holders that wait on a client, which may have frozen.
  void SetAsideOlderThan(SteadyClock::time_point time);

  size_t limit_bytes() const { return limit_bytes_; }

 private:
  class Ledger;
  const size_t limit_bytes_;
  const std::shared_ptr<Ledger> ledger_;
};

}  // namespace sherwood
