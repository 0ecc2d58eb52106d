#pragma once

#include "absl/functional/function_ref.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "server/slots/shard.h"

namespace sherwood {

// Wins memory back without losing a row. It works in small steps, and the
// caller holds no slot's lock. Thread-safe.
class Compactor {
 public:
  explicit Compactor(Shard& shard) : shard_(shard) {}

  // Makes loose maps as small as they may be, and stops early once `enough`
  // returns true.
  void Tighten(absl::FunctionRef<bool()> enough)
      ABSL_LOCKS_EXCLUDED(tightening_);

  // Moves some blocks down into holes, if that is worth it. Returns whether it
  // got anywhere.
  bool CloseHoles() ABSL_LOCKS_EXCLUDED(moving_);
  // Calls CloseHoles for as long as holes take the process past its plan.
  void CloseHolesIfDue();

 private:
  Shard& shard_;
  // Each is taken before a slot's, or the catalog's for a lookup.
  Mutex tightening_;
  Mutex moving_;
  SteadyClock::time_point next_move_ ABSL_GUARDED_BY(moving_);
  // The footprint when moving last paused, until next_move_.
  size_t rested_bytes_ ABSL_GUARDED_BY(moving_) = 0;
};

}  // namespace sherwood
