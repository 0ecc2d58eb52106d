#pragma once

#include <vector>

#include "bench/step/contenders.h"
#include "bench/step/reference.h"

namespace sherwood::bench {

// Gives contenders the same steps, in turns. A server is stopped between its
// turns. Its background work, such as a snapshot, then delays its own steps and
// nobody else's.
class StepRace {
 public:
  // Times are in seconds.
  struct Totals {
    double elapsed = 0;
    double server_cpu = 0;
    double client_cpu = 0;
    double longest_step = 0;
    size_t resident_bytes = 0;
  };

  // It is to take about this many steps. The contenders outlive it.
  StepRace(const StepWorkload& workload, const StepModel& model, size_t steps,
           std::span<const StepContender> contenders);

  void TakeTurn(size_t steps);
  // Draws the same keys again, from the first step on.
  void Rewind() { workload_ = start_; }
  // Lets the servers run, and returns how many rows each has right.
  size_t Check() const;

  // For each contender, since the last call.
  std::vector<Totals> TakeTotals();
  size_t distinct_keys() const { return distinct_keys_; }

 private:
  void Run(const StepContender& contender, Totals& totals);

  StepWorkload workload_;
  StepWorkload start_;
  StepReference reference_;
  const std::span<const StepContender> contenders_;
  std::vector<Totals> totals_;
  std::vector<float> gradients_[kCallsInFlight];
  std::vector<float> rows_[kCallsInFlight];
  std::vector<std::vector<Key>> turn_;  // Each step's keys.
  size_t turns_ = 0;
  size_t distinct_keys_ = 0;
};

}  // namespace sherwood::bench
