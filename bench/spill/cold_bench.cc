// One very large table that spills, and how fast its cold rows are read.

#include <thread>

#include "bench/benchmarks.h"
#include "bench/scratch_folder.h"
#include "bench/spill/spilling_server.h"
#include "cli/text_table.h"
#include "os/resident_bytes.h"
#include "storage/file/file_system.h"

namespace sherwood::bench {
namespace {

// So 100 million rows get 2 GiB.
constexpr double kMemoryPerRow = (size_t{2} << 30) / 1e8;
// With Adagrad's state, and what a record adds.
constexpr size_t kColdRecordBytes = 24 + 8 * kNetworkDim;

// Returns reads a second, of records at random in the same files, with no
// server.
double DisksOwnRate(const std::string& folder, double seconds) {
  FileSystem& system = FileSystem::Real();
  std::vector<std::pair<std::unique_ptr<File>, uint64_t>> files;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(folder)) {
    if (!entry.path().filename().string().starts_with("rows-") ||
        entry.file_size() == 0)
      continue;
    files.emplace_back(Must(system.Open(entry.path(), FileSystem::kRead)),
                       entry.file_size() / kColdRecordBytes);
    files.back().first->BypassCache();
  }
  if (files.empty()) return 0;
  std::atomic<size_t> reads = 0;
  const auto start = SteadyClock::now();
  const auto read = [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    std::vector<ReadOrder> orders(4096);
    std::vector<std::byte> out(kColdRecordBytes);
    for (; SecondsSince(start) < seconds; reads += orders.size()) {
      for (ReadOrder& order : orders) {
        const auto& [file, records] = files[random() % files.size()];
        order = {file.get(), random() % records * kColdRecordBytes, out};
      }
      system.ReadTogether(orders);
      for (const ReadOrder& order : orders) Must(order.status);
    }
  };
  {
    const std::jthread threads[] = {std::jthread(read, 1),
                                    std::jthread(read, 2)};
  }
  return static_cast<double>(reads) / SecondsSince(start);
}

// Returns the milliseconds that each of many pulls of a few hot keys took.
std::vector<double> TimeHotPulls(Store& store, const GoOn& go_on) {
  std::vector<Key> keys(16);
  std::vector<float> rows(keys.size() * kNetworkDim);
  FillInOrder(0, keys);
  store.Pull(keys, rows);
  std::vector<double> times;
  do {
    const auto start = SteadyClock::now();
    store.Pull(keys, rows);
    times.push_back(SecondsSince(start) * 1e3);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  } while (go_on());
  return times;
}

void MeasureCold(const Options& options, const std::string& folder) {
  Load load(10 * options.rows);
  const size_t memory = std::max<size_t>(
      static_cast<size_t>(
          std::ceil(static_cast<double>(10 * options.rows) * kMemoryPerRow)),
      256 << 20);
  std::cout << absl::StrFormat("%s of dim %d with Adagrad, through %s\n",
                               CountOf(load.rows(), "row"), kNetworkDim,
                               HumanBytes(memory))
            << std::flush;
  LocalCluster cluster = StartWithMemory(memory, folder);
  const TableConfig config = {.name = "cold",
                              .dim = kNetworkDim,
                              .optimizer = Adagrad{.lr = 1},
                              .spill = true};
  const Client client = ConnectTo(cluster, {}, Transport::kAuto);
  const Callers callers = CallersOf(client, config);
  const double inserted = load.Insert(callers);
  const SpillFigures filled = SpillFigures::Of(*cluster.servers[0]);
  const double file_bytes = BytesIn(folder, "rows-");
  size_t peak = PeakResidentBytes(cluster.servers[0]->pid());
  const double restart = TimeRestart(cluster);
  if (SpillFigures::Of(*cluster.servers[0]).rows !=
      static_cast<double>(load.rows()))
    Fail("the restart has lost rows");

  const double seconds =
      40 * TurnSeconds(options) * (filled.cold_rows > 0 ? 1 : 0.1);
  const auto start = SteadyClock::now();
  load.Pull(callers, For(seconds));
  const double cold_rate =
      SpillFigures::Of(*cluster.servers[0]).cold_hits / SecondsSince(start);
  std::vector<double> hot;
  {
    const std::jthread cold([&] { load.Pull(callers, For(seconds / 2)); });
    hot = TimeHotPulls(*CallersOf(client, config, 1)[0], For(seconds / 2));
  }
  peak = std::max(peak, PeakResidentBytes(cluster.servers[0]->pid()));
  cluster.servers[0]->Stop(SIGKILL);

  std::cout << absl::StrFormat(
      "new rows a second: %.0f\ncold rows: %.0f, in %.0f MiB of files, with "
      "%.2f bytes of memory each\n"
      "peak memory: %d MiB\nrestart: %.1f s\ncold rows pulled a second, at "
      "random: %.0f\n"
      "a pull of 16 hot keys meanwhile: median %.2f ms, p99 %.2f ms\nthe "
      "disk's own reads a second: %.0f\n\n",
      inserted, filled.cold_rows, file_bytes / (1 << 20),
      filled.index_bytes / std::max(filled.cold_rows, 1.0), peak >> 20, restart,
      cold_rate, Median(hot), Percentile(hot, 99),
      DisksOwnRate(folder, seconds / 2));
}

}  // namespace

void RunColdBenchmark(const Options& options) {
  InScratchFolder(options.directory, std::bind_front(MeasureCold, options));
}

}  // namespace sherwood::bench
