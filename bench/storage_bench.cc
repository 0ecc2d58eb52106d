// Storage alone: memory, rates and stalls.

#include <numeric>
#include <thread>

#include "absl/strings/str_format.h"
#include "batch/merger.h"
#include "bench/benchmarks.h"
#include "bench/flat_table.h"
#include "bench/pointer_table.h"
#include "bench/turns.h"
#include "cli/text_table.h"
#include "core/limits.h"
#include "core/settings.h"
#include "os/resident_bytes.h"
#include "server/main/sweeper.h"
#include "server/slots/shard.h"

namespace sherwood::bench {
namespace {

constexpr size_t kBatch = 4096;
constexpr int kTurnsPerRound = 4;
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
    const Batch batch = Merge(WriteKind::kPush, PlanOf(keys), gradients.data());
    Must(engine_.Check(WriteKind::kPush, {{{table_}}}, batch));
    engine_.Write(WriteKind::kPush, {}, {{{table_}}}, batch);
  }

  // Rows come out in order of slot, as they do in a server's reply.
  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    engine_.Pull({&table_, 1}, *PlanOf(keys).routed(), true, {}, {rows});
  }

 private:
  KeyPlan PlanOf(std::span<const Key> keys) const {
    return {{{{keys, table_->rows->dim()}}}, kDefaultSlots};
  }

  Shard shard_{0, SlotMap::Fixed(kDefaultSlots, 1), SystemMicros};
  Engine engine_{shard_};
  Catalog::Table table_;
  const std::unique_ptr<Durability> no_files_ =
      Must(Durability::Open(FileSystem::Real(), {}, engine_));
  const Sweeper sweeper_{engine_, *no_files_};  // It gives holes back.
};

struct Result {
  double bytes_per_row;
  double insert_rate;
  double pull_rate;
  double push_rate;
  double longest_stall_s;
  // With two threads, against one. 0 for a store that has no locks.
  double pull_gain;
  double push_gain;
};

// One thread's batches.
struct Feed {
  Feed(uint32_t dim, size_t rows, uint64_t seed)
      : table_rows(rows),
        random(seed),
        gradients(kBatch * dim, kGradient),
        rows(gradients) {}

  void Draw() { FillAtRandom(random, table_rows, keys); }

  void Give(Store& store, bool pushes) {
    for (size_t first = 0; first < keys.size(); first += kBatch) {
      const std::span batch = std::span(keys).subspan(first, kBatch);
      pushes ? store.Push(batch, gradients) : store.Pull(batch, rows);
    }
  }

  const size_t table_rows;
  std::mt19937_64 random;
  std::vector<Key> keys =
      std::vector<Key>(std::min(kBatchesPerTurn * kBatch, table_rows));
  const std::vector<float> gradients;
  std::vector<float> rows;
};

// Each table takes as many turns, whatever its size.
void Fill(Store& store, Feed& own, const Yield& yield, Result& result) {
  constexpr size_t kTurns = 25;
  const std::span keys = std::span(own.keys).first(kBatch);
  const size_t batches = own.table_rows / kBatch;
  const size_t empty_bytes = ResidentBytes();
  double seconds = 0;
  std::vector<double> sizes;
  for (size_t turn = 1, batch = 0; turn <= kTurns; ++turn) {
    for (yield(); batch < batches * turn / kTurns; ++batch) {
      FillInOrder(batch * kBatch, keys);
      const auto start = SteadyClock::now();
      store.Push(keys, own.gradients);
      const double stall = SecondsSince(start);
      seconds += stall;
      result.longest_stall_s = std::max(result.longest_stall_s, stall);
      if (batch >= batches / 2)
        sizes.push_back(static_cast<double>(ResidentBytes() - empty_bytes) /
                        static_cast<double>((batch + 1) * kBatch));
    }
  }
  result.insert_rate = static_cast<double>(own.table_rows) / seconds;
  result.bytes_per_row = std::reduce(sizes.begin(), sizes.end()) /
                         static_cast<double>(sizes.size());
  store.Pull(keys, own.rows);
  CheckTrained(own.rows);
}

Result Measure(Store& store, uint32_t dim, size_t rows, int rounds,
               const Yield& yield) {
  rows -= rows % kBatch;
  Feed own(dim, rows, 1), second(dim, rows, 2);
  Result result = {};
  Fill(store, own, yield, result);
  const bool has_locks = dynamic_cast<ShardStore*>(&store) != nullptr;
  for (const bool pushes : {false, true}) {
    std::vector<double> seconds, gains;
    for (int turn = 0; turn < rounds * kTurnsPerRound; ++turn) {
      yield();
      own.Draw();
      auto start = SteadyClock::now();
      own.Give(store, pushes);
      seconds.push_back(SecondsSince(start));
      if (!has_locks) continue;
      own.Draw();
      second.Draw();
      start = SteadyClock::now();
      std::jthread other([&] { second.Give(store, pushes); });
      own.Give(store, pushes);
      other.join();
      gains.push_back(2 * seconds.back() / SecondsSince(start));
    }
    (pushes ? result.push_rate : result.pull_rate) =
        static_cast<double>(own.keys.size()) / Median(seconds);
    (pushes ? result.push_gain : result.pull_gain) =
        has_locks ? Median(gains) : 0;
  }
  return result;
}

struct Lineup {
  using Make = std::function<std::unique_ptr<Store>()>;

  void Add(std::string name, uint32_t dim, size_t rows, const Make& make) {
    names.push_back(std::move(name));
    measurements.emplace_back([=, this](const Yield& yield) {
      // Its process ends, which frees it far sooner than its destructor would.
      Store* store = make().release();
      return Measure(*store, dim, rows, rounds, yield);
    });
  }

  // Ratios are to the first.
  void Run() const {
    const std::vector<Result> results = RunInTurns<Result>(measurements);
    TextTable table({"", "BYTES/ROW", "INSERT", "PULL", "PUSH", "LONGEST STALL",
                     "TWO THREADS: PULL, PUSH"});
    for (size_t i = 0; i < results.size(); ++i) {
      const Result& own = results[i];
      const auto rate = [&](double Result::* which) {
        return absl::StrFormat("%s, %.2fx", Millions(own.*which),
                               own.*which / results[0].*which);
      };
      table.Add(
          {names[i],
           absl::StrFormat("%.1f, %.0f%%", own.bytes_per_row,
                           100 * own.bytes_per_row / results[0].bytes_per_row),
           rate(&Result::insert_rate), rate(&Result::pull_rate),
           rate(&Result::push_rate),
           absl::StrFormat("%.0f ms", own.longest_stall_s * 1000),
           own.pull_gain > 0
               ? absl::StrFormat("%.2fx, %.2fx", own.pull_gain, own.push_gain)
               : "-"});
    }
    std::cout << table.ToString() << "\n" << std::flush;
  }

  int rounds;
  std::vector<std::string> names;
  std::vector<std::function<Result(const Yield&)>> measurements;
};

Lineup::Make Ours(uint32_t dim, Layout layout) {
  return [=] { return std::make_unique<ShardStore>(dim, layout); };
}

}  // namespace

void RunStorageBenchmark(const Options& options) {
  const size_t rows = options.rows;
  for (const uint32_t dim : options.dims) {
    std::cout << "Storage: " << WithCommas(rows) << " rows of dim " << dim
              << ", batches of 4,096; millions of keys a second\n"
              << std::flush;
    Lineup lineup = {options.rounds};
    lineup.Add("pointer baseline", dim, rows,
               [=] { return std::make_unique<PointerTable>(dim); });
    if (MakeFlatTable<false>(dim) != nullptr) {
      lineup.Add("flat_hash_map", dim, rows,
                 [=] { return MakeFlatTable<false>(dim); });
      lineup.Add("flat_hash_map, tuned", dim, rows,
                 [=] { return MakeFlatTable<true>(dim); });
    }
    if (RowBytes({.dim = dim}) <= kMaxInlineRowBytes)
      lineup.Add("Sherwood, inline", dim, rows, Ours(dim, Layout::kAuto));
    lineup.Add("Sherwood, packed", dim, rows, Ours(dim, Layout::kPacked));
    lineup.Run();
  }
}

void RunScaleBenchmark(const Options& options) {
  constexpr uint32_t kDim = 8;
  std::cout << "Scale: storage at dim 8, with ten times the rows; millions of "
               "keys a second\n"
            << std::flush;
  Lineup lineup = {options.rounds};
  for (const size_t rows : {options.rows, 10 * options.rows})
    lineup.Add(WithCommas(rows) + " rows", kDim, rows,
               Ours(kDim, Layout::kAuto));
  lineup.Run();
}

}  // namespace sherwood::bench
