// A stream with far more keys than fit, through a server with a memory limit,
// one with a table's max_rows, and one with room for all.

#include <atomic>
#include <deque>
#include <thread>

#include "absl/random/zipf_distribution.h"
#include "absl/strings/str_format.h"
#include "bench/benchmarks.h"
#include "bench/cores.h"
#include "bench/exact_lru.h"
#include "bench/load.h"
#include "cli/text_table.h"
#include "os/machine.h"
#include "os/resident_bytes.h"

namespace sherwood::bench {
namespace {

constexpr size_t kBatch = LoadShape::kUsualBatch;
constexpr size_t kBatchesInATurn = 64;
// For each of --rows: keys in the stream, keys that could be, and the limit.
constexpr size_t kDrawsPerRow = 10;
constexpr size_t kKeysPerRow = 100;
constexpr double kBytesPerRow = 0x1p30 / 1e7;

// What a server had done at some point of the stream.
struct Tally {
  double seconds = 0;
  size_t keys = 0;
  uint64_t created_rows = 0;
};

class StreamServer {
 public:
  StreamServer(const Cores& cores, const char* name, uint32_t dim,
               size_t limit_bytes, const Retention& retention)
      : name(name),
        cluster_(Start(cores, limit_bytes)),
        client_(ConnectTo(cluster_)),
        table_(Must(client_.CreateTable({.name = "stream",
                                         .dim = dim,
                                         .optimizer = Sgd{kLearningRate},
                                         .retention = retention}))) {}

  void Push(std::span<const Key> keys) {
    const std::vector<float> gradients(kBatch * table_.dim(), kGradient);
    std::atomic<size_t> next = 0;
    const auto push = [&] {
      for (size_t first; (first = next.fetch_add(kBatch)) < keys.size();)
        Must(table_.Push(keys.subspan(first, kBatch), gradients));
    };
    const auto start = SteadyClock::now();
    {
      std::array<std::jthread, kCallsInFlight> callers;
      for (std::jthread& caller : callers) caller = std::jthread(push);
    }
    now.seconds += SecondsSince(start);
    now.keys += keys.size();
    info = Must(client_.admin().DescribeTable("stream"));
    now.created_rows = info.rows + info.evicted_rows;
    if (info.evicted_rows == 0) filling = now;
  }

  pid_t pid() const { return cluster_.servers[0]->pid(); }

  const char* const name;
  TableInfo info;
  Tally filling, halfway, now;

 private:
  static LocalCluster Start(const Cores& cores, size_t limit_bytes) {
    cores.MoveTo(0);
    LocalCluster cluster = Must(
        LocalCluster::Start(1, 0,
                            {"--log-level=error",
                             "--memory-limit=" + std::to_string(limit_bytes)}));
    cores.MoveTo(1);
    return cluster;
  }

  const LocalCluster cluster_;
  const Client client_;
  const Table table_;
};

double RateBetween(const Tally& from, const Tally& to) {
  return static_cast<double>(to.keys - from.keys) / (to.seconds - from.seconds);
}

// Over the second half of the stream.
ExactLru::Counts RunExactLru(std::span<const Key> keys, size_t half,
                             size_t rows) {
  ExactLru cache(rows);
  ExactLru::Counts counts;
  for (size_t first = 0; first < keys.size(); first += kBatch) {
    if (first == half) counts = {};
    cache.Use(keys.subspan(first, kBatch), counts);
  }
  return counts;
}

}  // namespace

void RunStreamBenchmark(const Options& options) {
  const size_t half =
      (options.rows * kDrawsPerRow / 2 + kBatch - 1) / kBatch * kBatch;
  const size_t limit = std::max(
      static_cast<size_t>(kBytesPerRow * static_cast<double>(options.rows)),
      kLeastMemoryLimit);
  const uint32_t dim = options.stream_dim;
  std::cout << "A stream: " << WithCommas(2 * half) << " Zipf keys of dim "
            << dim << ", through " << HumanBytes(limit)
            << "; its second half, in millions of keys a second\n"
            << std::flush;
  std::vector<Key> keys(2 * half);
  std::mt19937_64 random(1);
  absl::zipf_distribution<uint64_t> zipf(options.rows * kKeysPerRow, 1.01);
  for (Key& key : keys) key = KeyAt(zipf(random));

  const Cores cores;
  std::deque<StreamServer> servers;
  servers.emplace_back(cores, "none", dim, DefaultMemoryLimit(), Retention());
  servers.emplace_back(cores, "--memory-limit", dim, limit,
                       Retention{.eviction = Eviction::kLru});
  servers.emplace_back(cores, "max_rows", dim, DefaultMemoryLimit(),
                       Retention{.max_rows = options.rows / 2});
  for (size_t first = 0, count = 0; first < keys.size(); first += count) {
    count = std::min(kBatchesInATurn * kBatch, half - first % half);
    for (StreamServer& server : servers) {
      if (first == half) server.halfway = server.now;
      server.Push(std::span(keys).subspan(first, count));
    }
  }

  TextTable table({"BOUND", "ROWS", "PEAK RESIDENT", "OF THE LIMIT", "HITS",
                   "EXACT LRU'S", "PUSH", "OF UNBOUNDED",
                   "OF ITS OWN WHILE FILLING"});
  const auto percent = [](auto part, auto whole) {
    return absl::StrFormat(
        "%.1f%%", 100 * static_cast<double>(part) / static_cast<double>(whole));
  };
  for (const StreamServer& server : servers) {
    const ExactLru::Counts exact = RunExactLru(keys, half, server.info.rows);
    const uint64_t misses =
        server.now.created_rows - server.halfway.created_rows;
    const double rate = RateBetween(server.halfway, server.now);
    const size_t peak = PeakResidentBytes(server.pid());
    const bool evicted =
        server.info.evicted_rows > 0 && server.filling.keys > 0;
    table.Add({server.name, WithCommas(server.info.rows), HumanBytes(peak),
               &server == &servers[1] ? percent(peak, limit) : "-",
               percent(exact.keys - misses, exact.keys),
               percent(exact.keys - exact.misses, exact.keys),
               absl::StrFormat("%.2f", rate / 1e6),
               percent(rate, RateBetween(servers[0].halfway, servers[0].now)),
               evicted ? percent(rate, RateBetween({}, server.filling)) : "-"});
  }
  std::cout << table.ToString() << "\n";
}

}  // namespace sherwood::bench
