// What the benchmark measures, and the workload that every store gets.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "base/clock.h"
#include "base/mix.h"
#include "sherwood/key.h"

namespace sherwood::bench {

// Tables of fp32 rows that a push trains, or one connection to them.
class Store {
 public:
  virtual ~Store() = default;
  virtual void Push(std::span<const Key> keys,
                    std::span<const float> gradients) = 0;
  virtual void Pull(std::span<const Key> keys, std::span<float> rows) = 0;
};

inline constexpr float kLearningRate = 0.01F;
// One push moves a weight by 1, far from any initial value.
inline constexpr float kGradient = 100;

// The row's width in the load of bench/load.h.
inline constexpr uint32_t kNetworkDim = 16;

struct StepOptions {
  std::vector<size_t> batches = {4096, 512};  // Each is a race of its own.
  uint32_t dim = 16;
  bool adam = false;
  bool uniform = false;
  std::optional<size_t> steps;
};

struct Options {
  StepOptions step;
  size_t rows = 10'000'000;
  int rounds = 5;
  std::vector<uint32_t> dims = {8, 16, 32, 64};
  uint32_t stream_dim = 16;
  std::string directory = ".";  // On the disk to measure.
  double soak_minutes = 20;
};

[[noreturn]] inline void Fail(const std::string& message) {
  static std::mutex first;  // Other threads may fail too.
  first.lock();
  std::cerr << "sherwood-bench: " << message << "\n";
  std::quick_exit(1);
}

inline void Must(const absl::Status& status) {
  if (!status.ok()) Fail(std::string(status.message()));
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// The table's keys look random, and need no storing.
inline Key KeyAt(uint64_t index) { return Mix64(index + 0x5eed); }

inline void FillInOrder(uint64_t first, std::span<Key> keys) {
  for (Key& key : keys) key = KeyAt(first++);
}

inline void FillAtRandom(std::mt19937_64& random, size_t rows,
                         std::span<Key> keys) {
  for (Key& key : keys) key = KeyAt(random() % rows);
}

// A peer's initial value.
inline void DrawWeights(Key key, std::span<float> weights) {
  for (float& weight : weights)
    weight = static_cast<float>(Mix64(key++) >> 40) * 0x1p-24F * 0.02F - 0.01F;
}

// A store that skipped its work would be fast.
inline void CheckTrained(std::span<const float> rows) {
  if (!std::ranges::all_of(
          rows, [](float weight) { return std::abs(weight) > 0.5F; }))
    Fail("a pull returned rows that were never pushed");
}

inline double SecondsSince(SteadyClock::time_point start) {
  return std::chrono::duration<double>(SteadyClock::now() - start).count();
}

inline double Percentile(std::vector<double> values, size_t percent) {
  std::ranges::sort(values);
  return values[values.size() * percent / 100];
}
inline double Median(std::vector<double> values) {
  return Percentile(std::move(values), 50);
}

// Of two contenders' turns, pair by pair.
inline double MedianRatio(std::vector<double> ours,
                          std::span<const double> theirs) {
  std::ranges::transform(ours, theirs, ours.begin(), std::divides());
  return Median(std::move(ours));
}

inline std::string Millions(double rate) {
  return rate < 1e5 ? absl::StrFormat("%.2g", rate / 1e6)
                    : absl::StrFormat("%.2f", rate / 1e6);
}

// A test of the benchmark itself has few rows, and need not wait.
inline double TurnSeconds(const Options& options) {
  return std::min(0.25, static_cast<double>(options.rows) / 1e6);
}

}  // namespace sherwood::bench
