// A long run of everything at once, which shows whether anything leaks.

#include <atomic>
#include <thread>

#include "base/sleep.h"
#include "bench/benchmarks.h"
#include "bench/load.h"
#include "bench/scratch_folder.h"
#include "cli/text_table.h"
#include "os/resident_bytes.h"

namespace sherwood::bench {
namespace {

constexpr int kSoakSamples = 20;

size_t CountIn(pid_t process, const char* folder) {
  return std::distance(std::filesystem::directory_iterator(
                           absl::StrCat("/proc/", process, "/", folder)),
                       {});
}

class Soak {
 public:
  explicit Soak(const LocalCluster& cluster) : cluster_(cluster) {
    FillInOrder(0, counted_keys_);
  }

  void Run(double minutes) {
    using Work = void (Soak::*)(std::mt19937_64&);
    // With the milliseconds that each rests for.
    constexpr std::pair<Work, int> kWorks[] = {{&Soak::Count, 10},
                                               {&Soak::Stream, 20},
                                               {&Soak::Visit, 500},
                                               {&Soak::Abandon, 200},
                                               {&Soak::CycleATable, 1000}};
    std::vector<std::jthread> threads;
    for (const auto& [work, rest_ms] : kWorks) {
      threads.emplace_back([this, work, rest_ms](const std::stop_token& stop) {
        std::mt19937_64 random(rest_ms);
        do {
          (this->*work)(random);
        } while (Sleep(stop, std::chrono::milliseconds(rest_ms)));
      });
    }
    Watch(minutes);
    threads.clear();
    std::vector<float> rows(counted_keys_.size());
    Must(counted_.Pull(counted_keys_, rows));
    if (std::cmp_not_equal(
            std::ranges::count(rows, static_cast<float>(counts_)), rows.size()))
      Fail("a push was lost or repeated");
    std::cout << WithCommas(counts_)
              << " counted pushes all applied once, through "
              << WithCommas(resumes_) << " timeouts and beside "
              << WithCommas(streamed_keys_) << " new keys, "
              << WithCommas(clients_) << " clients and " << WithCommas(cycles_)
              << " saves and restores.\n";
  }

 private:
  void Watch(double minutes) const {
    TextTable table(
        {"MINUTE", "SERVER 0: MIB, THREADS, FILES", "SERVER 1", "CLIENT"});
    for (int sample = 1; sample <= kSoakSamples; ++sample) {
      std::this_thread::sleep_for(
          std::chrono::duration<double>(minutes * 60 / kSoakSamples));
      std::vector<std::string> cells = {
          absl::StrFormat("%.3g", minutes * sample / kSoakSamples)};
      for (const pid_t process :
           {cluster_.servers[0]->pid(), cluster_.servers[1]->pid(), getpid()})
        cells.push_back(
            absl::StrFormat("%d, %d, %d", ResidentBytes(process) >> 20,
                            CountIn(process, "task"), CountIn(process, "fd")));
      table.Add(cells);
    }
    std::cout << table.ToString();
  }

  void AddOne(const Table& table) {
    Must(table.Push(counted_keys_,
                    std::vector<float>(counted_keys_.size(), -1)));
    ++counts_;
  }

  void Count(std::mt19937_64&) { AddOne(counted_); }

  // Keys that never end, at the memory limit.
  void Stream(std::mt19937_64& random) {
    std::vector<Key> keys(LoadShape::kUsualBatch);
    std::ranges::generate(keys, std::ref(random));
    std::vector<float> rows(keys.size() * endless_.dim());
    Must(endless_.Pull(keys, rows));
    Must(endless_.Push(keys, rows));
    streamed_keys_ += keys.size();
  }

  void Visit(std::mt19937_64&) {
    const Table table = Must(ConnectTo(cluster_).OpenTable("counted"));
    AddOne(table);
    Must(table.Scan([](const ScanPage&) { return true; }));
    ++clients_;
  }

  // A client that often gives up in the middle of a call. It resumes its push,
  // and abandons its pull.
  void Abandon(std::mt19937_64& random) {
    const auto client = Client::Connect(
        cluster_.addresses(),
        {.timeout = std::chrono::milliseconds(2 + random() % 30),
         .credentials = Credentials()});
    const auto table =
        client.ok() ? client->OpenTable("endless") : client.status();
    ++clients_;
    if (!table.ok()) return;
    std::vector<Key> keys(4 * LoadShape::kUsualBatch);
    FillAtRandom(random, SIZE_MAX, keys);
    std::vector<float> rows(keys.size() * table->dim());
    if (const auto counted = client->OpenTable("counted"); counted.ok()) {
      Receipt receipt;
      absl::Status status = counted->Push(
          counted_keys_, std::vector<float>(counted_keys_.size(), -1), {},
          &receipt);
      for (; absl::IsDeadlineExceeded(status); ++resumes_)
        status = receipt.Resume();
      Must(status);
      ++counts_;
    }
    table->Pull(keys, rows).IgnoreError();
  }

  void CycleATable(std::mt19937_64&) {
    const Table table =
        Must(client_.CreateTable({.name = "passing",
                                  .dim = 1,
                                  .optimizer = Adam(),
                                  .retention = {.eviction = Eviction::kLru}}));
    Must(
        table.Push(counted_keys_, std::vector<float>(counted_keys_.size(), 1)));
    Must(client_.Save("soak", {.tables = {"passing"}}));
    Must(client_.Restore("soak"));
    Must(client_.admin().DeleteCheckpoint("soak"));
    Must(client_.admin().DropTable("passing"));
    ++cycles_;
  }

  const LocalCluster& cluster_;
  const Client client_ = ConnectTo(cluster_);
  const Table counted_ =
      Must(client_.CreateTable({"counted", 1, Sgd{1}, Constant{0}}));
  const Table endless_ =
      Must(client_.CreateTable({.name = "endless",
                                .dim = kNetworkDim,
                                .optimizer = Adagrad(),
                                .retention = {.eviction = Eviction::kLru}}));
  std::vector<Key> counted_keys_ = std::vector<Key>(2000);
  std::atomic<uint64_t> counts_ = 0, streamed_keys_ = 0, resumes_ = 0,
                        clients_ = 0, cycles_ = 0;
};

}  // namespace

void RunSoak(const Options& options) {
  std::cout << "Soak: two servers of 512 MiB, each with a log, for "
            << options.soak_minutes << " minutes\n"
            << std::flush;
  InScratchFolder(options.directory, [&](const std::string& folder) {
    const LocalCluster cluster =
        Must(LocalCluster::Start(2, 0,
                                 {"--log-level=error", "--memory-limit=512MiB",
                                  "--checkpoint-dir=" + folder + "/saves"},
                                 folder));
    Soak(cluster).Run(options.soak_minutes);
  });
}

}  // namespace sherwood::bench
