#include "bench/load.h"

#include <atomic>
#include <thread>

#include "absl/strings/str_cat.h"

namespace sherwood::bench {
namespace {

constexpr size_t kMostDrawnKeys = size_t{1} << 25;

class SherwoodClient final : public Store {
 public:
  SherwoodClient(const Client& client, std::vector<Table> tables)
      : client_(client), tables_(std::move(tables)) {}

  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    Must(client_.Push(Share<PushBatch>(keys, gradients)));
  }
  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    Must(client_.Pull(Share<PullBatch>(keys, rows)));
  }

 private:
  template <typename Batch, typename Values>
  std::vector<Batch> Share(std::span<const Key> keys, Values values) const {
    std::vector<Batch> batches;
    batches.reserve(tables_.size());
    for (size_t first = 0; const Table& table : tables_) {
      const size_t count =
          (batches.size() + 1) * keys.size() / tables_.size() - first;
      batches.push_back(
          {table, keys.subspan(first, count),
           values.subspan(first * table.dim(), count * table.dim())});
      first += count;
    }
    return batches;
  }

  const Client client_;
  const std::vector<Table> tables_;
};

// Has every caller repeat call(store, number, keys, values) until it returns
// false. Returns keys a second.
template <typename Call>
double Rate(const Callers& callers, const LoadShape& shape,
            std::vector<double>& seconds, Call call) {
  struct Buffers {
    std::vector<Key> keys;
    std::vector<float> values;
    std::vector<double> seconds;
  };
  std::vector<Buffers> buffers(
      callers.size(), {std::vector<Key>(shape.batch),
                       std::vector<float>(shape.batch * shape.dim, kGradient)});
  std::atomic<size_t> started = 0;
  const auto repeat = [&](size_t caller) {
    Buffers& own = buffers[caller];
    for (auto start = SteadyClock::now();
         call(*callers[caller], started++, own.keys, own.values);
         start = SteadyClock::now())
      own.seconds.push_back(SecondsSince(start));
  };
  const auto start = SteadyClock::now();
  {
    std::vector<std::jthread> threads(callers.size());
    for (size_t i = 0; i < threads.size(); ++i)
      threads[i] = std::jthread(repeat, i);
  }
  const double elapsed = SecondsSince(start);
  const size_t before = seconds.size();
  for (const Buffers& own : buffers)
    seconds.insert(seconds.end(), own.seconds.begin(), own.seconds.end());
  return static_cast<double>((seconds.size() - before) * shape.batch) / elapsed;
}

}  // namespace

Client ConnectTo(const LocalCluster& cluster, const Credentials& credentials,
                 Transport transport) {
  return Must(Client::Connect(cluster.addresses(), {.credentials = credentials,
                                                    .transport = transport}));
}

Callers CallersOf(const Client& client, const TableConfig& config,
                  size_t callers, size_t tables) {
  std::vector<Table> handles;
  while (handles.size() < tables) {
    TableConfig own = config;
    if (tables > 1) absl::StrAppend(&own.name, handles.size());
    handles.push_back(Must(client.CreateTable(own)));
  }
  Callers all(callers);
  for (auto& caller : all)
    caller = std::make_unique<SherwoodClient>(client, handles);
  return all;
}

GoOn ForKeys(size_t keys) {
  return [keys, sent = std::make_shared<std::atomic<size_t>>()] {
    return (*sent += LoadShape::kUsualBatch) < keys;
  };
}

Load::Load(size_t rows, const LoadShape& shape)
    : shape_(shape),
      batches_(std::max<size_t>(rows / shape.batch, 1)),
      drawn_(std::min(batches_, kMostDrawnKeys / shape.batch) * shape.batch) {
  FillAtRandom(random_, this->rows(), drawn_);
}

double Load::Insert(const Callers& callers) const {
  std::vector<double> seconds;
  return Rate(callers, shape_, seconds,
              [&](Store& store, size_t number, std::span<Key> keys,
                  std::span<float> values) {
                if (number >= batches_) return false;
                FillInOrder(number * shape_.batch, keys);
                store.Push(keys, values);
                return true;
              });
}

double Load::Pull(const Callers& callers, const GoOn& go_on) {
  std::vector<double> seconds;
  return TimePulls(callers, go_on, seconds);
}

double Load::Push(const Callers& callers, const GoOn& go_on) {
  std::vector<double> seconds;
  return TimePushes(callers, go_on, seconds);
}

double Load::TimePulls(const Callers& callers, const GoOn& go_on,
                       std::vector<double>& seconds) {
  const size_t first = random_() % batches_;
  return Rate(callers, shape_, seconds,
              [&](Store& store, size_t number, std::span<Key>,
                  std::span<float> values) {
                if (number > 0 && !go_on()) return false;
                if (number == 0) std::ranges::fill(values, 0);
                store.Pull(DrawnBatch(first + number), values);
                if (number == 0) CheckTrained(values);
                return true;
              });
}

double Load::TimePushes(const Callers& callers, const GoOn& go_on,
                        std::vector<double>& seconds) {
  const size_t first = random_() % batches_;
  return Rate(callers, shape_, seconds,
              [&](Store& store, size_t number, std::span<Key>,
                  std::span<float> values) {
                if (number > 0 && !go_on()) return false;
                store.Push(DrawnBatch(first + number), values);
                return true;
              });
}

std::span<const Key> Load::DrawnBatch(size_t number) const {
  return std::span(drawn_).subspan(number * shape_.batch % drawn_.size(),
                                   shape_.batch);
}

}  // namespace sherwood::bench
