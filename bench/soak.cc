// A long run of everything at once, which shows whether anything leaks or is
// lost.

#include <atomic>
#include <map>
#include <thread>

#include "base/sleep.h"
#include "bench/benchmarks.h"
#include "bench/following.h"
#include "bench/load.h"
#include "bench/scratch_folder.h"
#include "bench/step/workload.h"
#include "cli/text_table.h"
#include "os/resident_bytes.h"

namespace sherwood::bench {
namespace {

constexpr int kSoakSamples = 20;
constexpr size_t kSoakBatch = 1024;  // For each of the model's tables.

// The spilling table is pushed in blocks of keys. All its rows together are
// more than the servers' memory.
constexpr uint32_t kSpilledDim = 128;
constexpr size_t kSpilledBlocks = 1024;
constexpr size_t kKeysInBlock = 2048;

size_t CountIn(pid_t process, const char* folder) {
  return std::distance(std::filesystem::directory_iterator(
                           absl::StrCat("/proc/", process, "/", folder)),
                       {});
}

// A counting table adds 1 to every weight of a row for each push by AddOne.
TableConfig CountingTable(std::string name, uint32_t dim, bool spill = false) {
  TableConfig config = {std::move(name), dim, Sgd{1}, Constant{0}};
  config.spill = spill;
  return config;
}

absl::Status AddOne(const Table& table, std::span<const Key> keys,
                    Receipt* receipt = nullptr) {
  return table.Push(keys, std::vector<float>(keys.size() * table.dim(), -1), {},
                    receipt);
}

void CheckCount(const Table& table, std::span<const Key> keys, uint64_t count) {
  std::vector<float> rows(keys.size() * table.dim());
  Must(table.Pull(keys, rows));
  if (std::cmp_not_equal(std::ranges::count(rows, static_cast<float>(count)),
                         rows.size()))
    Fail("a push to " + table.config().name + " was lost or repeated");
}

TableConfig EvictingTable(std::string name, uint32_t dim,
                          Optimizer optimizer = Adagrad()) {
  return {.name = std::move(name),
          .dim = dim,
          .optimizer = optimizer,
          .retention = {.eviction = Eviction::kLru}};
}

std::vector<Key> KeysInOrder(size_t first, size_t count) {
  std::vector<Key> keys(count);
  FillInOrder(first, keys);
  return keys;
}

class Soak {
 public:
  explicit Soak(const LocalCluster& cluster) : cluster_(cluster) {}

  void Run(double minutes) {
    using Work = void (Soak::*)(std::mt19937_64&);
    // With the milliseconds that each rests for.
    constexpr std::pair<Work, int> kWorks[] = {
        {&Soak::Count, 10},        {&Soak::Train, 50},  {&Soak::Serve, 100},
        {&Soak::CountSpilled, 80}, {&Soak::Visit, 500}, {&Soak::Abandon, 200},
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
    Check();
    Report();
  }

 private:
  // It keeps the counted table and the model's.
  LocalCluster StartFollower() const {
    std::string tables = "--tables=counted";
    for (size_t i = 0; i < workload_.tables(); ++i)
      absl::StrAppend(&tables, ",", model_config_.name, i);
    return Must(LocalCluster::Start(
        1, 0,
        {"--log-level=error", "--follow=" + cluster_.addresses(), tables}));
  }

  std::unique_ptr<Store> ModelIn(const Client& client) const {
    return std::move(
        CallersOf(client, model_config_, 1, workload_.tables()).front());
  }

  void Watch(double minutes) const {
    TextTable table({"MINUTE", "SERVER 0: MIB, THREADS, FILES", "SERVER 1",
                     "FOLLOWER", "CLIENT"});
    for (int sample = 1; sample <= kSoakSamples; ++sample) {
      std::this_thread::sleep_for(
          std::chrono::duration<double>(minutes * 60 / kSoakSamples));
      std::vector<std::string> cells = {
          absl::StrFormat("%.3g", minutes * sample / kSoakSamples)};
      for (const pid_t process :
           {cluster_.servers[0]->pid(), cluster_.servers[1]->pid(),
            follower_.servers[0]->pid(), getpid()})
        cells.push_back(
            absl::StrFormat("%d, %d, %d", ResidentBytes(process) >> 20,
                            CountIn(process, "task"), CountIn(process, "fd")));
      table.Add(cells);
    }
    std::cout << table.ToString();
  }

  void Check() {
    CheckCount(counted_, counted_keys_, counts_);
    for (const auto& [block, count] : spilled_counts_)
      CheckCount(spilled_, KeysOfBlock(block), count);

    AwaitFresh(follower_);
    for (const TableInfo& served : Must(reader_.admin().ListTables()))
      CheckFollowed(served);
  }

  void CheckFollowed(const TableInfo& info) const {
    const Table source = Must(client_.OpenTable(info.config.name));
    const Table copy = Must(reader_.OpenTable(info.config.name));
    uint64_t equal_rows = 0, rows = 0;
    Must(source.Scan([&](const ScanPage& page) {
      std::vector<float> served(page.rows.size());
      Must(copy.Pull(page.keys, served, PullMode::kEvaluation));
      rows += page.keys.size();
      if (std::ranges::equal(served, page.rows)) equal_rows += page.keys.size();
      return true;
    }));
    if (equal_rows != rows || info.rows != rows)
      Fail("the follower differs from its source in " + info.config.name);
  }

  void Report() const {
    uint64_t evicted = 0;
    for (const TableInfo& table : Must(client_.admin().ListTables()))
      evicted += table.evicted_rows;
    const TableInfo spilled = Must(client_.admin().DescribeTable("spilled"));
    std::cout << absl::StrFormat(
        "Each of %s counted pushes was applied once, through %s timeouts.\n"
        "So was each of %s to the spilling table, which has %s rows, %s of "
        "them cold.\n"
        "The model took %s steps, %s rows were evicted, and the follower "
        "equals its source.\n"
        "There were %s clients, and %s saves and restores.\n",
        WithCommas(counts_), WithCommas(resumes_), WithCommas(spilled_pushes_),
        WithCommas(spilled.rows), WithCommas(spilled.cold_rows),
        WithCommas(steps_), WithCommas(evicted), WithCommas(clients_),
        WithCommas(cycles_));
  }

  static std::vector<Key> KeysOfBlock(size_t block) {
    return KeysInOrder(block * kKeysInBlock, kKeysInBlock);
  }

  void Count(std::mt19937_64&) {
    Must(AddOne(counted_, counted_keys_));
    ++counts_;
  }

  // The training step, whose new keys fill the servers' memory.
  void Train(std::mt19937_64&) {
    const std::vector<Key> keys = workload_.DrawKeys();
    std::vector<float> rows(gradients_.size());
    model_->Pull(keys, rows);
    model_->Push(keys, gradients_);
    ++steps_;
  }

  void Serve(std::mt19937_64&) {
    std::vector<float> rows(gradients_.size());
    served_model_->Pull(requests_.DrawKeys(), rows);
  }

  void CountSpilled(std::mt19937_64& random) {
    const size_t block = random() % kSpilledBlocks;
    const std::vector<Key> keys = KeysOfBlock(block);
    CheckCount(spilled_, keys, spilled_counts_[block]++);
    Must(AddOne(spilled_, keys));
    ++spilled_pushes_;
  }

  void Visit(std::mt19937_64&) {
    const Table table = Must(ConnectTo(cluster_).OpenTable("counted"));
    Must(AddOne(table, counted_keys_));
    ++counts_;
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
        client.ok() ? client->OpenTable("counted") : client.status();
    ++clients_;
    if (!table.ok()) return;
    Receipt receipt;
    absl::Status status = AddOne(*table, counted_keys_, &receipt);
    for (; absl::IsDeadlineExceeded(status); ++resumes_)
      status = receipt.Resume();
    Must(status);
    ++counts_;

    std::vector<Key> keys(4 * LoadShape::kUsualBatch);
    FillAtRandom(random, SIZE_MAX, keys);
    std::vector<float> rows(keys.size());
    table->Pull(keys, rows).IgnoreError();
  }

  void CycleATable(std::mt19937_64&) {
    Must(AddOne(Must(client_.CreateTable(EvictingTable("passing", 1, Adam()))),
                counted_keys_));
    Must(client_.Save("soak", {.tables = {"passing"}}));
    Must(client_.Restore("soak"));
    Must(client_.admin().DeleteCheckpoint("soak"));
    Must(client_.admin().DropTable("passing"));
    ++cycles_;
  }

  const LocalCluster& cluster_;
  const Client client_ = ConnectTo(cluster_, {}, Transport::kAuto);

  const Table counted_ = Must(client_.CreateTable(CountingTable("counted", 1)));
  const std::vector<Key> counted_keys_ = KeysInOrder(0, 2000);

  const Table spilled_ = Must(client_.CreateTable(
      CountingTable("spilled", kSpilledDim, /*spill=*/true)));
  std::map<size_t, uint64_t> spilled_counts_;  // By block.

  StepWorkload workload_ = StepWorkload::Criteo(kSoakBatch);
  const TableConfig model_config_ = EvictingTable("feature", kNetworkDim);
  const std::vector<float> gradients_ = workload_.DrawGradients(kNetworkDim);
  const std::unique_ptr<Store> model_ = ModelIn(client_);

  const LocalCluster follower_ = StartFollower();
  const Client reader_ = (AwaitFresh(follower_), ConnectTo(follower_));
  const std::unique_ptr<Store> served_model_ = ModelIn(reader_);
  StepWorkload requests_ = StepWorkload::Criteo(kSoakBatch);

  std::atomic<uint64_t> counts_ = 0, spilled_pushes_ = 0, steps_ = 0,
                        resumes_ = 0, clients_ = 0, cycles_ = 0;
};

}  // namespace

void RunSoak(const Options& options) {
  std::cout << "Soak: two servers of 512 MiB, each with a log, and a follower, "
               "for "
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
