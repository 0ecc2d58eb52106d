#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "base/clock.h"

namespace sherwood {

// A bound on the bytes that calls hold at once. One that wants more than all of
// them gets them all, and so runs alone. Thread-safe.
class Budget {
 public:
  // Returns its bytes when the last copy goes, even after the budget has.
  using Grant = std::shared_ptr<const void>;

  explicit Budget(size_t limit_bytes);

  // Null if the bytes are not to be had now.
  Grant Take(size_t bytes);

  // Waits in line without holding a thread: `then` runs here, or on the thread
  // that frees the bytes.
  void TakeWhenFree(size_t bytes, std::function<void(Grant)> then);

  // Whether anyone waits.
  bool HasLine() const;

  // From now on, calls share this much less. One that wants more than the rest
  // runs alone.
  void Withhold(size_t bytes);

  // If the line has stood still since then, it gets the bytes of the grants
  // from before, as if those had ended. As much again as the limit may be held
  // in that way. It is for holders that wait on a client, which may have
  // frozen.
  void SetAsideOlderThan(SteadyClock::time_point time);

  size_t limit_bytes() const { return limit_bytes_; }

 private:
  class Ledger;
  const size_t limit_bytes_;
  const std::shared_ptr<Ledger> ledger_;
};

}  // namespace sherwood
