#pragma once

#include <optional>
#include <string>
#include <thread>

#include "base/clock.h"
#include "server/checkpoints/checkpoints.h"

namespace sherwood {

// Saves every table in full once in each period of the wall clock, and deletes
// all but the last few such checkpoints.
//
// A fixed cluster's servers never talk to each other, so they meet in the
// checkpoint directory. Shard 0 begins a save, which leaves a note there. The
// others look for one until the period has its checkpoint, and join it.
class Schedule {
 public:
  Schedule(Checkpoints& checkpoints, uint32_t period_seconds, uint32_t kept);

 private:
  // A save that this server has begun, as shard 0.
  struct Led {
    CheckpointRef checkpoint;
    SteadyClock::time_point began;
    // When the other servers' parts are due. It is set once this server's part
    // is written.
    std::optional<SteadyClock::time_point> deadline;
  };

  void Run(const std::stop_token& stop);
  absl::Status Step(uint64_t now);
  absl::Status Lead(uint64_t now);
  absl::Status Await(Led& led);
  absl::Status Join(const std::string& name);
  absl::Status Prune(const std::string& newest);
  uint64_t Now() const { return checkpoints_.shard.now_us() / 1'000'000; }

  Checkpoints& checkpoints_;
  const uint64_t period_;  // All times here are in seconds.
  const uint32_t kept_;
  // The period in which the server started has no save, since the server may be
  // waiting for a restore.
  const uint64_t first_period_;

  // Only the schedule's thread uses these.
  uint64_t saved_period_ = 0;
  std::optional<Led> led_;
  CheckpointRef joined_;
  uint32_t failures_ = 0;  // Since the last checkpoint.

  std::jthread thread_;
};

}  // namespace sherwood
