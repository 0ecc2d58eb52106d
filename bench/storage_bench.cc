// Storage alone, on one thread: memory, rates and stalls.

#include <numeric>

#include "absl/strings/str_format.h"
#include "bench/pointer_table.h"
#include "bench/turns.h"
#include "cli/text_table.h"
#include "core/limits.h"
#include "core/resident_bytes.h"
#include "core/settings.h"
#include "server/shard/shard.h"

namespace sherwood::bench {
namespace {

constexpr size_t kBatch = 4096;
constexpr size_t kBatchesPerRound = 500;
constexpr size_t kBatchesPerTurn = 100;

// A server's shard. The times include sorting each batch by slot, removing its
// duplicates and taking the slots' locks, none of which the baseline does.
class ShardStore final : public Store {
 public:
  ShardStore(uint32_t dim, Layout layout) {
    const TableConfig config = Must(Complete({.name = "bench",
                                              .dim = dim,
                                              .optimizer = Sgd{kLearningRate},
                                              .layout = layout}));
    table_ = Must(
        shard_.catalog().Find(Must(shard_.catalog().Create(config, true)).id));
  }

  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    Must(shard_.Write(WriteKind::kPush, {}, {{table_, keys, gradients.data()}},
                      {}));
  }

  // Rows come out in order of slot, as they do in a server's reply.
  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    const RoutedKeys routed(keys, kDefaultSlots);
    shard_.Pull({{{table_, routed.keys.span(), rows.data()}}}, true, {});
  }

 private:
  Shard shard_{0, SlotMap::Fixed(kDefaultSlots, 1), SystemMicros};
  Catalog::Table table_;
};

struct Result {
  double bytes_per_row;
  double insert_rate;
  double pull_rate;
  double push_rate;
  double longest_stall_s;
};

Result Measure(Store& store, uint32_t dim, const Options& options,
               const Yield& yield) {
  std::vector<Key> keys(kBatch);
  const std::vector<float> gradients(kBatch * dim, kGradient);
  std::vector<float> rows(kBatch * dim, kGradient);
  const size_t batches = options.rows / kBatch;
  const size_t empty_bytes = ResidentBytes();
  Result result = {};
  double seconds = 0;
  std::vector<double> sizes;
  for (size_t batch = 0; batch < batches; ++batch) {
    if (batch % kBatchesPerTurn == 0) yield();
    FillInOrder(batch * kBatch, keys);
    const auto start = SteadyClock::now();
    store.Push(keys, gradients);
    const double stall = SecondsSince(start);
    seconds += stall;
    result.longest_stall_s = std::max(result.longest_stall_s, stall);
    if (batch >= batches / 2)
      sizes.push_back(static_cast<double>(ResidentBytes() - empty_bytes) /
                      static_cast<double>((batch + 1) * kBatch));
  }
  result.insert_rate = static_cast<double>(batches * kBatch) / seconds;
  result.bytes_per_row = std::reduce(sizes.begin(), sizes.end()) /
                         static_cast<double>(sizes.size());

  std::mt19937_64 random(1);
  const auto rate = [&](auto call) {
    std::vector<double> rates;
    for (int round = 0; round < options.rounds; ++round) {
      double spent = 0;
      for (size_t batch = 0; batch < kBatchesPerRound; ++batch) {
        if (batch % kBatchesPerTurn == 0) yield();
        FillAtRandom(random, batches * kBatch, keys);
        const auto start = SteadyClock::now();
        call();
        spent += SecondsSince(start);
      }
      rates.push_back(kBatchesPerRound * kBatch / spent);
    }
    return Median(rates);
  };
  result.pull_rate = rate([&] { store.Pull(keys, rows); });
  std::ranges::fill(rows, 0);
  FillInOrder(0, keys);
  store.Pull(keys, rows);
  CheckTrained(rows);
  result.push_rate = rate([&] { store.Push(keys, gradients); });
  return result;
}

template <typename Kind, typename... Arguments>
auto Measurement(const Options& options, uint32_t dim, Arguments... arguments) {
  return [=](const Yield& yield) {
    Kind store(dim, arguments...);
    return Measure(store, dim, options, yield);
  };
}

}  // namespace

void RunStorageBenchmark(const Options& options) {
  std::cout << "Storage: one thread, " << WithCommas(options.rows)
            << " rows, batches of 4,096; millions of keys a second\n"
            << std::flush;
  TextTable table({"LAYOUT", "DIM", "BYTES/ROW", "SAVED", "INSERT", "", "PULL",
                   "", "PUSH", "", "LONGEST STALL"});
  for (const uint32_t dim : options.dims) {
    const std::vector<Result> results = RunInTurns<Result>(
        {Measurement<PointerTable>(options, dim),
         Measurement<ShardStore>(options, dim, Layout::kAuto),
         Measurement<ShardStore>(options, dim, Layout::kPacked)});
    const Result& baseline = results[0];
    const auto add = [&](const char* name, const Result& result) {
      std::vector<std::string> row = {
          name, std::to_string(dim),
          absl::StrFormat("%.0f", result.bytes_per_row),
          absl::StrFormat("%.0f%%", 100 * (1 - result.bytes_per_row /
                                                   baseline.bytes_per_row))};
      for (const auto rate :
           {&Result::insert_rate, &Result::pull_rate, &Result::push_rate}) {
        row.push_back(absl::StrFormat("%.2f", result.*rate / 1e6));
        row.push_back(absl::StrFormat("%.1fx", result.*rate / baseline.*rate));
      }
      row.push_back(absl::StrFormat("%.0f ms", result.longest_stall_s * 1000));
      table.Add(row);
    };
    add("pointer baseline", baseline);
    add("Sherwood", results[1]);
    add("Sherwood, packed", results[2]);
  }
  std::cout << table.ToString() << "\n" << std::flush;
}

}  // namespace sherwood::bench
