#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "core/member.h"

namespace sherwood {

// Where workers meet to form a generation of their group, on shard 0. They ask
// until all are there. Each must then ask once more, so a job that died while
// it was joining lends no worker to the next. Thread-safe.
class Rendezvous {
 public:
  struct Answer {
    uint64_t generation = 0;  // It is 0 while some workers are missing.
    std::vector<uint32_t> missing;
  };

  // `ticket` is random, and the same each time that one worker asks.
  absl::StatusOr<Answer> Join(const Member& member, uint64_t ticket,
                              uint64_t now_us,
                              SteadyClock::time_point now = SteadyClock::now())
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns a member of each group that is forming, and who has yet to come.
  std::vector<std::pair<Member, std::vector<uint32_t>>> Forming()
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Seat {
    Member member;
    uint64_t ticket = 0;
    uint64_t displaced = 0;  // The ticket that had it before.
    SteadyClock::time_point asked;
    uint64_t arrivals = 0;  // Meeting::arrivals when it last asked.
  };

  struct Meeting {
    std::map<uint32_t, Seat> seats;   // By worker.
    std::map<uint32_t, Seat> formed;  // Those of the last generation.
    uint64_t generation = 0;
    uint64_t arrivals = 0;
    SteadyClock::time_point asked;

    // Frees the seats of those that have stopped asking.
    void Clear(SteadyClock::time_point now);
    std::vector<uint32_t> Absent(uint32_t size) const;
  };

  Mutex mutex_;
  std::map<std::string, Meeting> meetings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
