#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "bench/step/workload.h"
#include "bench/store.h"

namespace sherwood::bench {

// Trains a sample of the keys in plain arithmetic, to show that a contender did
// the work that it was timed on.
//
// Callers race within a turn, so a key that two of them push in one turn has no
// single right row. The check leaves such keys out.
class StepReference {
 public:
  // About one key in `stride` is in the sample.
  StepReference(const StepModel& model, size_t batch, size_t stride)
      : model_(model), batch_(batch), stride_(stride) {}

  void TakeStep(size_t turn, size_t caller, std::span<const Key> keys,
                std::span<const float> gradients);

  // Pulls the sample from `store`, and returns how many rows it compared.
  absl::StatusOr<size_t> Check(Store& store) const;

 private:
  struct Column {
    double weight = 0;
    double mean = 0;  // Only Adam uses it.
    double squares = 0;
  };
  struct Row {
    std::vector<Column> columns;
    size_t table = 0;
    size_t last_turn = 0;
    size_t last_caller = 0;
    int steps = 0;
    bool raced = false;
  };

  void Update(Row& row, std::span<const double> gradient) const;

  const StepModel model_;
  const size_t batch_;
  const size_t stride_;
  absl::flat_hash_map<Key, Row> rows_;
};

}  // namespace sherwood::bench
