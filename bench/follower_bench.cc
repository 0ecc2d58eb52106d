// How fresh a follower is under the training step, what it costs the training
// server, and what its rows take.

#include <map>
#include <thread>

#include "base/mutex.h"
#include "bench/benchmarks.h"
#include "bench/cores.h"
#include "bench/cpu_time.h"
#include "bench/following.h"
#include "bench/load.h"
#include "bench/step/workload.h"
#include "cli/text_table.h"
#include "os/resident_bytes.h"

namespace sherwood::bench {
namespace {

using std::chrono::milliseconds;
using Steps = std::vector<std::vector<Key>>;  // Each step's keys.

constexpr size_t kFollowedBatch = 4096;
constexpr size_t kMostFollowedSteps = 1000;

LocalCluster StartOne(std::vector<std::string> flags = {}) {
  flags.insert(flags.end(), {"--log-level=error", "--threads=1"});
  return Must(LocalCluster::Start(1, 0, flags));
}

// A training server on one core, and its callers on another.
class Training {
 public:
  Training(StepWorkload workload, uint32_t dim, const Cores& cores)
      : server((cores.MoveTo(0), StartOne())),
        client((cores.MoveTo(1), ConnectTo(server, {}, Transport::kAuto))),
        callers(CallersOf(client, {"step", dim, kStepAdagrad}, kCallsInFlight,
                          workload.tables())),
        gradients_(workload.DrawGradients(dim)),
        probes_(Must(client.CreateTable({"probes", 1, Sgd{1}}))) {}

  // Begins a step in each `period`. After each it writes a new key of the table
  // "probes", and gives that key to `on_probe`.
  void Take(
      const Steps& steps, std::chrono::duration<double> period = {},
      const std::function<void(Key)>& on_probe = [](Key) {}) {
    const auto start = SteadyClock::now();
    const auto take_steps = [&](size_t caller) {
      std::vector<float> rows(gradients_.size());
      for (size_t i = caller; i < steps.size(); i += kCallsInFlight) {
        std::this_thread::sleep_until(start + period * i);
        callers[caller]->Pull(steps[i], rows);
        callers[caller]->Push(steps[i], gradients_);
        const Key probe = next_probe_++;
        Must(probes_.Push({&probe, 1}, {&kGradient, 1}));
        on_probe(probe);
      }
    };
    std::jthread threads[kCallsInFlight];
    for (size_t caller = 0; caller < kCallsInFlight; ++caller)
      threads[caller] = std::jthread(take_steps, caller);
  }

  LocalCluster StartFollower(std::vector<std::string> flags = {}) const {
    flags.push_back("--follow=" + server.addresses());
    return StartOne(std::move(flags));
  }

  const LocalCluster server;
  const Client client;
  const Callers callers;

 private:
  const std::vector<float> gradients_;
  const Table probes_;
  std::atomic<Key> next_probe_ = 0;
};

// Times each probe from its acknowledgment until a pull from the follower finds
// it.
class ProbeWatch {
 public:
  explicit ProbeWatch(const LocalCluster& follower)
      : table_(Must(ConnectTo(follower).OpenTable("probes"))),
        thread_([this](const std::stop_token& stop) {
          while (Look() || !stop.stop_requested())
            std::this_thread::sleep_for(milliseconds(10));
        }) {}

  void Add(Key key) {
    const MutexLock lock(mutex_);
    awaited_[key] = SteadyClock::now();
  }

  std::vector<double> Finish() {
    thread_ = {};
    return seconds_;
  }

 private:
  // Returns whether any was awaited.
  bool Look() {
    std::vector<Key> keys;
    {
      const MutexLock lock(mutex_);
      for (const auto& [key, since] : awaited_) keys.push_back(key);
    }
    std::vector<float> rows(keys.size());
    Must(table_.Pull(keys, rows));
    const MutexLock lock(mutex_);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (rows[i] != 0)
        seconds_.push_back(SecondsSince(awaited_.extract(keys[i]).mapped()));
    }
    return !keys.empty();
  }

  const Table table_;
  Mutex mutex_;
  std::map<Key, SteadyClock::time_point> awaited_;
  std::vector<double> seconds_;
  std::jthread thread_;
};

void CheckEqual(const Training& training, const LocalCluster& follower,
                const StepWorkload& workload, uint32_t dim,
                std::span<const Key> keys) {
  std::vector<float> trained(keys.size() * dim), served(trained.size());
  training.callers[0]->Pull(keys, trained);
  CallersOf(ConnectTo(follower), {"step", dim}, 1, workload.tables())[0]->Pull(
      keys, served);
  if (served != trained ||
      InfoOf(follower).rows != InfoOf(training.server).rows)
    Fail("the follower differs from its source");
}

void MeasureFreshness(const StepWorkload& workload,
                      const std::vector<Steps>& turns, uint32_t dim,
                      const Cores& cores) {
  double steps = 0;
  std::chrono::duration<double> period{};
  {
    Training flat_out(workload, dim, cores);
    const auto start = SteadyClock::now();
    for (const Steps& turn : turns) {
      flat_out.Take(turn);
      steps += static_cast<double>(turn.size());
    }
    period = 2 * (SteadyClock::now() - start) / steps;
  }

  Training alone(workload, dim, cores), followed(workload, dim, cores);
  const LocalCluster follower = followed.StartFollower();
  AwaitFresh(follower);
  ProbeWatch watch(follower);
  for (const Steps& turn : turns) {
    alone.Take(turn, period);
    followed.Take(turn, period, [&](Key key) { watch.Add(key); });
    AwaitFresh(follower);
  }
  const std::vector<double> delays = watch.Finish();
  // Whole lives, so a follower's idle rounds count too.
  const auto cpu = [&](const LocalCluster& one) {
    return CpuSecondsOf(one.servers[0]->pid()) * 1e3 / steps;
  };
  std::cout << absl::StrFormat(
      "Followers: %.0f steps at dim %d, one each %.1f ms, which is half the "
      "top rate\n"
      "From a push to the follower's pull: median %.0f ms, p99 %.0f ms, "
      "longest %.0f ms\n"
      "CPU for a step: %.2f ms with no follower, and %.2f ms with one, which "
      "is %.2fx; the follower's own is %.2f ms\n",
      steps, dim, period.count() * 1e3, Median(delays) * 1e3,
      Percentile(delays, 99) * 1e3, std::ranges::max(delays) * 1e3,
      cpu(alone.server), cpu(followed.server),
      cpu(followed.server) / cpu(alone.server), cpu(follower));
  CheckEqual(followed, follower, workload, dim, turns.back().back());
}

void MeasureRows(const StepWorkload& workload, const std::vector<Steps>& turns,
                 size_t rows, const Cores& cores) {
  constexpr uint32_t kDim = 64;
  Training training(workload, kDim, cores);
  TextTable table({"A FOLLOWER, AT DIM 64", "DTYPE", "READY IN", "ROWS",
                   "BYTES A ROW: TABLES", "PROCESS"});
  const auto add = [&](const char* name, const std::string& dtype,
                       const std::string& tables = "",
                       const std::function<void()>& train = nullptr) {
    std::vector<std::string> flags = {"--dtype=" + dtype};
    if (!tables.empty()) flags.push_back("--tables=" + tables);
    const auto start = SteadyClock::now();
    const LocalCluster follower = training.StartFollower(flags);
    AwaitFresh(follower);
    const double seconds = SecondsSince(start);
    if (train) train();
    AwaitFresh(follower);
    const ServerInfo info = InfoOf(follower);
    const auto a_row = [&](uint64_t bytes) {
      return absl::StrFormat(
          "%.1f", static_cast<double>(bytes) / static_cast<double>(info.rows));
    };
    table.Add({name, dtype, absl::StrFormat("%.1f s", seconds),
               WithCommas(info.rows), a_row(info.row_memory_bytes),
               a_row(ResidentBytes(follower.servers[0]->pid()))});
  };
  add("of 26 tables, while they grow", "int8", "", [&] {
    for (const Steps& turn : turns) training.Take(turn);
  });
  for (const char* dtype : {"int8", "float16", "float32"})
    add("of 26 tables", dtype);
  Load(rows, {kDim}).Insert(CallersOf(training.client, {"one", kDim}));
  add("of one table", "int8", "one");
  std::cout << table.ToString() << "\n";
}

}  // namespace

void RunFollowerBenchmark(const Options& options) {
  StepWorkload workload = StepWorkload::Criteo(kFollowedBatch);
  const size_t steps =
      std::min(kMostFollowedSteps, options.rows / kFollowedBatch);
  std::vector<Steps> turns(std::min<size_t>(options.rounds, steps));
  for (size_t i = 0; i < steps; ++i)
    turns[i * turns.size() / steps].push_back(workload.DrawKeys());
  const Cores cores;
  MeasureFreshness(workload, turns, options.step.dim, cores);
  MeasureRows(workload, turns, options.rows, cores);
}

}  // namespace sherwood::bench
