#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "core/clock.h"
#include "core/member.h"
#include "core/mutex.h"

namespace sherwood {

// Where workers meet to form a generation of their group, on shard 0. They ask
// until all are there. One that stops asking is soon not counted, so a job that
// died while it was joining does not lend workers to the next. Thread-safe.
class Rendezvous {
 public:
  struct Answer {
    uint64_t generation = 0;  // Or 0, and then some are missing.
    std::vector<uint32_t> missing;
  };

  // `ticket` is random, and the same each time that one worker asks.
  absl::StatusOr<Answer> Join(const Member& member, uint64_t ticket,
                              uint64_t now_us,
                              SteadyClock::time_point now = SteadyClock::now())
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Seat {
    Member member;
    uint64_t ticket = 0;
    uint64_t displaced = 0;  // The ticket that had it before.
    SteadyClock::time_point asked;
  };

  struct Meeting {
    std::map<uint32_t, Seat> seats;   // By worker.
    std::map<uint32_t, Seat> formed;  // Those of the last generation.
    uint64_t generation = 0;
    SteadyClock::time_point asked;
  };

  Mutex mutex_;
  std::map<std::string, Meeting> meetings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
