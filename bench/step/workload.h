// The training step: a pull, and then a push, of one batch for every table.

#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "sherwood/key.h"
#include "sherwood/table_config.h"

namespace sherwood::bench {

// Both optimizers have this rate, and otherwise their default settings.
inline constexpr float kStepRate = 0.05F;
inline constexpr Adagrad kStepAdagrad = {.lr = kStepRate};
inline constexpr Adam kStepAdam = {.lr = kStepRate};

// Initial weights are random, but so near 0 that the check need not know them.
inline constexpr float kInitialSpread = 1e-4F;

// What a contender's server holds.
struct StepModel {
  size_t tables = 0;
  uint32_t dim = 0;
  bool adam = false;  // The optimizer is otherwise Adagrad.
};

inline TableConfig StepTable(const StepModel& model) {
  return {
      .name = "step",
      .dim = model.dim,
      .optimizer = model.adam ? Optimizer(kStepAdam) : Optimizer(kStepAdagrad),
      .initializer = Uniform{-kInitialSpread, kInitialSpread}};
}

// A source of steps, which draws the same ones on every run.
class StepWorkload {
 public:
  // Zipf keys for each categorical column of Criteo's Kaggle click log.
  static StepWorkload Criteo(size_t batch);
  // One table, whose keys are all equally likely.
  static StepWorkload OneUniformTable(size_t batch, size_t rows);

  size_t tables() const { return cardinalities_.size(); }
  size_t batch() const { return batch_; }
  size_t keys_per_step() const { return tables() * batch_; }

  // Returns a batch for each table in turn. No two tables share a key.
  std::vector<Key> DrawKeys();

  // Returns a row for each key of a step. The values are small multiples of a
  // power of two, so their sums are the same in any order.
  std::vector<float> DrawGradients(uint32_t dim);

 private:
  StepWorkload(size_t batch, std::vector<size_t> cardinalities, double exponent)
      : batch_(batch),
        cardinalities_(std::move(cardinalities)),
        exponent_(exponent) {}

  size_t batch_;
  std::vector<size_t> cardinalities_;
  double exponent_;
  std::mt19937_64 random_{1};
};

}  // namespace sherwood::bench
