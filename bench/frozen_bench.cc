// Lookups in a frozen table, against the same encoded rows in Abseil's map.

#include <unistd.h>

#include <map>

#include "base/prefetch.h"
#include "bench/benchmarks.h"
#include "bench/cpu_time.h"
#include "bench/flat_table.h"
#include "bench/scratch_folder.h"
#include "bench/zipf.h"
#include "cli/text_table.h"
#include "frozen/writer.h"
#include "sherwood/frozen_table.h"

namespace sherwood::bench {
namespace {

constexpr uint32_t kFrozenDim = 64;
constexpr size_t kLookupBatch = 1024;

using Lookup = std::function<void(std::span<const Key>, std::span<float>)>;

struct Contender {
  std::string name;
  uint64_t bytes;
  double seconds_to_open;  // For a map, to fill it from rows in memory.
  Lookup lookup;
};

template <size_t kBytes>
struct alignas(float) EncodedRow {
  std::byte bytes[kBytes];
};

// A reserved map, whose rows are in its slots or in an array beside it. It
// prefetches a key's slot, and later the row that it finds there.
template <typename Row, bool kInline, template <typename> class Allocator>
class MapOfRows {
 public:
  MapOfRows(const WeightCodec& codec, std::span<const Row> rows)
      : codec_(codec) {
    map_.reserve(rows.size());
    if (!kInline) rows_.assign(rows.begin(), rows.end());
    for (size_t i = 0; i < rows.size(); ++i) {
      if constexpr (kInline) {
        map_.emplace(KeyAt(i), rows[i]);
      } else {
        map_.emplace(KeyAt(i), &rows_[i]);
      }
    }
  }

  uint64_t bytes() const {
    return map_.capacity() * (sizeof(Slot) + 1) + rows_.size() * sizeof(Row);
  }

  void Lookup(std::span<const Key> keys, std::span<float> weights) const {
    constexpr size_t kAhead = 16;
    std::array<const Row*, kAhead> found = {};
    for (size_t i = 0; i < keys.size() + 2 * kAhead; ++i) {
      const Row*& row = found[i % kAhead];
      if (i >= 2 * kAhead) {
        float* const to = &weights[(i - 2 * kAhead) * kFrozenDim];
        if (row != nullptr) {
          codec_.Decode(row->bytes, to);
        } else {
          std::fill_n(to, kFrozenDim, 0);
        }
      }
      if (i - kAhead < keys.size()) {
        row = Find(keys[i - kAhead]);
        if (row != nullptr) PrefetchRow(row, sizeof(Row));
      }
      if (i < keys.size()) map_.prefetch(keys[i]);
    }
  }

 private:
  using Value = std::conditional_t<kInline, Row, const Row*>;
  using Slot = std::pair<const Key, Value>;

  const Row* Find(Key key) const {
    const auto slot = map_.find(key);
    if (slot == map_.end()) return nullptr;
    if constexpr (kInline) {
      return &slot->second;
    } else {
      return slot->second;
    }
  }

  const WeightCodec codec_;
  absl::flat_hash_map<Key, Value, absl::Hash<Key>, std::equal_to<>,
                      Allocator<Slot>>
      map_;
  std::vector<Row, Allocator<Row>> rows_;
};

template <typename Row, bool kInline, template <typename> class Allocator>
Contender MapContender(const char* name, const WeightCodec& codec,
                       std::span<const Row> rows) {
  const auto start = SteadyClock::now();
  const auto map =
      std::make_shared<MapOfRows<Row, kInline, Allocator>>(codec, rows);
  return {name, map->bytes(), SecondsSince(start),
          [map](auto keys, auto weights) { map->Lookup(keys, weights); }};
}

// The frozen table comes first.
template <typename Row>
std::vector<Contender> MakeContenders(const WeightCodec& codec, size_t count,
                                      const std::string& path) {
  std::vector<Row> rows(count);
  frozen::Writer writer(path, "bench", codec);
  std::array<float, kFrozenDim> weights = {};
  for (size_t i = 0; i < count; ++i) {
    const Key key = KeyAt(i);
    DrawWeights(key, weights);
    Must(writer.Append({&key, 1}, weights));
    codec.Encode(weights.data(), rows[i].bytes);
  }
  Must(writer.Finish());
  const auto start = SteadyClock::now();
  const FrozenTable table = Must(FrozenTable::Open(path));
  const double seconds = SecondsSince(start);
  Must(table.Verify());  // As a program does before it takes traffic.
  return {{"frozen table", std::filesystem::file_size(path), seconds,
           [table](auto keys, auto to) { Must(table.Lookup(keys, to)); }},
          MapContender<Row, false, std::allocator>("flat_hash_map, array",
                                                   codec, rows),
          MapContender<Row, false, OnHugePages>("the same on huge pages", codec,
                                                rows),
          MapContender<Row, true, OnHugePages>("inline on huge pages", codec,
                                               rows)};
}

// One key in ten has no row.
std::map<std::string, std::vector<Key>> DrawLookups(size_t rows) {
  std::mt19937_64 random(1);
  const Zipf zipf(rows, 1.05);
  const auto key_of = [&](uint64_t rank) {
    // Rows that are used often are not neighbours in the array.
    return KeyAt(Mix64(rank) % rows + (random() % 10 == 0 ? rows : 0));
  };
  std::map<std::string, std::vector<Key>> lookups;
  for (size_t i = 0; i < rows / kLookupBatch * kLookupBatch; ++i) {
    lookups["uniform"].push_back(key_of(random()));
    lookups["Zipf"].push_back(key_of(zipf(random)));
  }
  return lookups;
}

// Returns each contender's keys for a second of CPU time, in each turn. A turn
// is one pass over the keys, and the first of them only warms up.
std::vector<std::vector<double>> Race(std::span<const Contender> contenders,
                                      std::span<const Key> keys, int turns) {
  std::vector<std::vector<double>> rates(contenders.size());
  std::vector<float> weights(kLookupBatch * kFrozenDim), expected;
  for (int turn = 0; turn <= turns; ++turn) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      const double start = CpuSecondsOf(getpid());
      for (size_t at = 0; at < keys.size(); at += kLookupBatch)
        contenders[i].lookup(keys.subspan(at, kLookupBatch), weights);
      if (turn > 0)
        rates[i].push_back(static_cast<double>(keys.size()) /
                           (CpuSecondsOf(getpid()) - start));
      if (i == 0) expected = weights;
      if (weights != expected) Fail("the contenders' rows differ");
    }
  }
  return rates;
}

template <Precision kPrecision, size_t kBytes>
void RaceFrozen(const Options& options,
                const std::map<std::string, std::vector<Key>>& lookups) {
  std::cout << "Frozen: " << WithCommas(options.rows) << " rows of dim "
            << kFrozenDim << " in " << ToString(kPrecision) << ", batches of "
            << WithCommas(kLookupBatch) << "; millions of keys a second\n"
            << std::flush;
  InScratchFolder(options.directory, [&](const std::string& folder) {
    const std::vector<Contender> contenders =
        MakeContenders<EncodedRow<kBytes>>(
            {kPrecision, kFrozenDim}, options.rows, folder + "/bench.frozen");
    std::vector<std::string> header = {"", "bytes/row", "ms to open"};
    std::vector<std::vector<std::string>> lines;
    lines.reserve(contenders.size());
    for (const auto& [name, bytes, seconds, lookup] : contenders) {
      lines.push_back(
          {name,
           absl::StrFormat("%.1f", static_cast<double>(bytes) /
                                       static_cast<double>(options.rows)),
           absl::StrFormat("%.2f", seconds * 1e3)});
    }
    for (const auto& [name, keys] : lookups) {
      const auto rates = Race(contenders, keys, options.rounds);
      header.insert(header.end(), {name, "frozen's lead"});
      for (size_t i = 0; i < lines.size(); ++i) {
        lines[i].push_back(Millions(Median(rates[i])));
        lines[i].push_back(
            i == 0 ? ""
                   : absl::StrFormat("%.2fx", MedianRatio(rates[0], rates[i])));
      }
    }
    TextTable table(header);
    for (const auto& line : lines) table.Add(line);
    std::cout << table.ToString() << "\n";
  });
}

}  // namespace

void RunFrozenBenchmark(const Options& options) {
  const auto lookups = DrawLookups(options.rows);
  RaceFrozen<Precision::kInt8, kFrozenDim + 8>(options, lookups);
  RaceFrozen<Precision::kFloat32, kFrozenDim * 4>(options, lookups);
}

}  // namespace sherwood::bench
