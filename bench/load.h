// The load that the benchmarks put on a server.

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "bench/store.h"
#include "cli/server_process.h"
#include "sherwood/client.h"

namespace sherwood::bench {

inline constexpr size_t kCallsInFlight = 2;
// Each has a thread.
using Callers = std::vector<std::unique_ptr<Store>>;

template <typename Connect>
Callers EachWith(Connect connect) {
  Callers callers(kCallsInFlight);
  for (auto& caller : callers) caller = connect();
  return callers;
}

// Connects with these credentials and this transport, whatever the environment
// has.
Client ConnectTo(const LocalCluster& cluster,
                 const Credentials& credentials = {},
                 Transport transport = Transport::kGrpc);

inline TableConfig UsualTable() {
  return {"bench", kNetworkDim, Sgd{kLearningRate}};
}

// Creates the table, unless it exists. With several, each has an equal part of
// every batch, and a number after its name.
Callers CallersOf(const Client& client,
                  const TableConfig& config = UsualTable(),
                  size_t callers = kCallsInFlight, size_t tables = 1);

// Called from every caller's thread.
using GoOn = std::function<bool()>;
inline GoOn For(double seconds) {
  return [seconds, start = SteadyClock::now()] {
    return SecondsSince(start) < seconds;
  };
}

GoOn ForKeys(size_t keys);

struct LoadShape {
  static constexpr size_t kUsualBatch = 16384;

  uint32_t dim = kNetworkDim;
  size_t batch = kUsualBatch;
};

// Each method returns keys a second.
class Load {
 public:
  // It has the whole batches that fit in `rows`, and at least one.
  explicit Load(size_t rows, const LoadShape& shape = {});

  // Pushes each key once.
  double Insert(const Callers& callers) const;
  double Pull(const Callers& callers, const GoOn& go_on);
  double Push(const Callers& callers, const GoOn& go_on);

  // The same two, which add the seconds that each call took.
  double TimePulls(const Callers& callers, const GoOn& go_on,
                   std::vector<double>& seconds);
  double TimePushes(const Callers& callers, const GoOn& go_on,
                    std::vector<double>& seconds);

  size_t rows() const { return batches_ * shape_.batch; }

 private:
  std::span<const Key> DrawnBatch(size_t number) const;

  const LoadShape shape_;
  const size_t batches_;
  std::mt19937_64 random_{1};
  std::vector<Key> drawn_;  // Beforehand, and far more than any cache holds.
};

}  // namespace sherwood::bench
