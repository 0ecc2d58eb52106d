#include "bench/step/reference.h"

#include <cmath>

namespace sherwood::bench {

void StepReference::TakeStep(size_t turn, size_t caller,
                             std::span<const Key> keys,
                             std::span<const float> gradients) {
  absl::flat_hash_map<Key, std::vector<double>> sums;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i] % stride_ != 0) continue;
    Row& row = rows_[keys[i]];
    row.raced |=
        row.steps > 0 && row.last_turn == turn && row.last_caller != caller;
    if (row.raced) continue;
    row.table = i / batch_;
    row.last_turn = turn;
    row.last_caller = caller;
    std::vector<double>& sum = sums[keys[i]];
    sum.resize(model_.dim);
    for (size_t j = 0; j < sum.size(); ++j)
      sum[j] += gradients[i * model_.dim + j];
  }
  for (const auto& [key, sum] : sums) Update(rows_[key], sum);
}

void StepReference::Update(Row& row, std::span<const double> gradient) const {
  row.columns.resize(model_.dim);
  ++row.steps;
  const double beta1 = kStepAdam.beta1, beta2 = kStepAdam.beta2;
  for (size_t j = 0; j < gradient.size(); ++j) {
    auto& [weight, mean, squares] = row.columns[j];
    const double g = gradient[j];
    if (model_.adam) {
      mean = std::lerp(g, mean, beta1);
      squares = std::lerp(g * g, squares, beta2);
      weight -= kStepRate * mean / (1 - std::pow(beta1, row.steps)) /
                (std::sqrt(squares / (1 - std::pow(beta2, row.steps))) +
                 kStepAdam.eps);
    } else {
      squares += g * g;
      weight -= kStepRate * g / (std::sqrt(squares) + kStepAdagrad.eps);
    }
  }
}

absl::StatusOr<size_t> StepReference::Check(Store& store) const {
  // This allows for initial values and rounding, and is 1% of a first step.
  constexpr double kTolerance = 5 * kInitialSpread;

  std::vector<std::vector<Key>> by_table(model_.tables);
  size_t compared = 0, most = 0;
  for (const auto& [key, row] : rows_) {
    if (row.raced) continue;
    by_table[row.table].push_back(key);
    most = std::max(most, by_table[row.table].size());
    ++compared;
  }
  if (compared == 0)
    return absl::FailedPreconditionError(
        "no row can be checked, as the callers raced for every key");

  std::vector<Key> keys(model_.tables * batch_);
  std::vector<float> pulled(keys.size() * model_.dim);
  for (size_t first = 0; first < most; first += batch_) {
    // A table with few keys repeats them, so duplicates are checked too.
    for (size_t i = 0; i < keys.size(); ++i) {
      const std::vector<Key>& own = by_table[i / batch_];
      keys[i] = own.empty() ? 0 : own[(first + i % batch_) % own.size()];
    }
    std::ranges::fill(pulled, NAN);
    store.Pull(keys, pulled);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (by_table[i / batch_].empty()) continue;
      const Row& row = rows_.at(keys[i]);
      for (size_t j = 0; j < model_.dim; ++j) {
        const double weight = pulled[i * model_.dim + j];
        if (std::abs(weight - row.columns[j].weight) <= kTolerance) continue;
        return absl::DataLossError(absl::StrFormat(
            "key %d of table %d has a weight of %g, where training gives %g",
            keys[i], row.table, weight, row.columns[j].weight));
      }
    }
  }
  return compared;
}

}  // namespace sherwood::bench
