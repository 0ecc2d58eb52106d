#include "bench/load.h"

#include <atomic>
#include <thread>

namespace sherwood::bench {
namespace {

class SherwoodClient final : public Store {
 public:
  explicit SherwoodClient(const Table& table) : table_(table) {}
  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    Must(table_.Push(keys, gradients));
  }
  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    Must(table_.Pull(keys, rows));
  }

 private:
  Table table_;
};

// Has every caller repeat call(store, number, keys, values) until it returns
// false. Returns keys a second.
template <typename Call>
double Rate(const Callers& callers, size_t batch, Call call) {
  std::atomic<size_t> started = 0;
  std::atomic<size_t> done = 0;
  const auto start = SteadyClock::now();
  {
    std::vector<std::jthread> threads;
    threads.reserve(kCallsInFlight);
    for (const auto& store : callers) {
      threads.emplace_back([&] {
        std::vector<Key> keys(batch);
        std::vector<float> values(batch * kNetworkDim, kGradient);
        while (call(*store, started++, keys, values)) ++done;
      });
    }
  }
  return static_cast<double>(done * batch) / SecondsSince(start);
}

}  // namespace

Client ConnectTo(const LocalCluster& cluster, const Credentials& credentials) {
  return Must(
      Client::Connect(cluster.addresses(), {.credentials = credentials}));
}

Callers CallersOf(const Client& client, Dtype dtype) {
  const Table table = Must(client.CreateTable({.name = "bench",
                                               .dim = kNetworkDim,
                                               .optimizer = Sgd{kLearningRate},
                                               .dtype = dtype}));
  Callers callers;
  for (auto& caller : callers) caller = std::make_unique<SherwoodClient>(table);
  return callers;
}

GoOn ForKeys(size_t keys) {
  return [keys, sent = std::make_shared<std::atomic<size_t>>()] {
    return (*sent += Load::kUsualBatch) < keys;
  };
}

Load::Load(size_t rows, size_t batch)
    : batch_(batch),
      batches_(rows / kUsualBatch * kUsualBatch / batch_),
      drawn_(batches_ * batch_) {
  FillAtRandom(random_, drawn_.size(), drawn_);
}

double Load::Insert(const Callers& callers) const {
  return Rate(callers, batch_,
              [&](Store& store, size_t number, std::span<Key> keys,
                  std::span<float> values) {
                if (number >= batches_) return false;
                FillInOrder(number * batch_, keys);
                store.Push(keys, values);
                return true;
              });
}

double Load::Pull(const Callers& callers, const GoOn& go_on) {
  const size_t first = random_() % batches_;
  return Rate(callers, batch_,
              [&](Store& store, size_t number, std::span<Key>,
                  std::span<float> values) {
                if (number > 0 && !go_on()) return false;
                if (number == 0) std::ranges::fill(values, 0);
                store.Pull(DrawnBatch(first + number), values);
                if (number == 0) CheckTrained(values);
                return true;
              });
}

double Load::Push(const Callers& callers, const GoOn& go_on) {
  const size_t first = random_() % batches_;
  return Rate(callers, batch_,
              [&](Store& store, size_t number, std::span<Key>,
                  std::span<float> values) {
                if (number > 0 && !go_on()) return false;
                store.Push(DrawnBatch(first + number), values);
                return true;
              });
}

std::span<const Key> Load::DrawnBatch(size_t number) const {
  return std::span(drawn_).subspan(number % batches_ * batch_, batch_);
}

}  // namespace sherwood::bench
