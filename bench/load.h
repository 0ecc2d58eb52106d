// The load that the benchmarks put on a server.

#pragma once

#include <array>
#include <functional>

#include "bench/peers.h"
#include "sherwood/client.h"

namespace sherwood::bench {

inline constexpr size_t kCallsInFlight = 2;
using Callers = std::array<std::unique_ptr<Store>, kCallsInFlight>;

// With these credentials, whatever the environment has.
Client ConnectTo(const LocalCluster& cluster,
                 const Credentials& credentials = {});

// Creates the table, unless it exists.
Callers CallersOf(const Client& client, Dtype dtype = Dtype::kFloat32);

// Called from every caller's thread.
using GoOn = std::function<bool()>;
inline GoOn For(double seconds) {
  return [seconds, start = SteadyClock::now()] {
    return SecondsSince(start) < seconds;
  };
}

GoOn ForKeys(size_t keys);

// Each method returns keys a second.
class Load {
 public:
  static constexpr size_t kUsualBatch = 16384;

  // Loads of as many rows have the same keys, whatever their batch.
  explicit Load(size_t rows, size_t batch = kUsualBatch);

  // Pushes each key once.
  double Insert(const Callers& callers) const;
  double Pull(const Callers& callers, const GoOn& go_on);
  double Push(const Callers& callers, const GoOn& go_on);

 private:
  std::span<const Key> DrawnBatch(size_t number) const;

  const size_t batch_;
  const size_t batches_;
  std::mt19937_64 random_{1};
  std::vector<Key> drawn_;  // Beforehand, and far more than any cache holds.
};

}  // namespace sherwood::bench
