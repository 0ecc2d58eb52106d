// Saves, restores and the log, against dd and Redis.

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <future>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/benchmarks.h"
#include "bench/load.h"
#include "bench/redis.h"
#include "bench/scratch_folder.h"
#include "cli/text_table.h"
#include "os/resident_bytes.h"

namespace sherwood::bench {
namespace {

template <typename Work>
double Seconds(Work work) {
  const auto start = SteadyClock::now();
  work();
  return SecondsSince(start);
}

// A server that has all the rows.
struct Filled {
  Filled(const Load& load, const std::string& flag,
         const std::string& data_dir = "")
      : cluster(Must(LocalCluster::Start(1, 0, {flag, "--log-level=warning"},
                                         data_dir))),
        client(ConnectTo(cluster)),
        callers(CallersOf(client)) {
    load.Insert(callers);
  }

  LocalCluster cluster;
  Client client;
  Callers callers;
};

class DurabilityBenchmark {
 public:
  DurabilityBenchmark(const Options& options, std::string folder)
      : rounds_(options.rounds),
        rows_(options.rows),
        folder_(std::move(folder)),
        load_(options.rows),
        plain_(load_, "--checkpoint-dir=" + folder_) {}

  void Run() {
    MeasureSave();
    MeasurePushesDuringSave();
    MeasureRestore();
    for (const char* mode : {"log", "fsync"}) MeasureLog(mode);
    std::cout << table_.ToString();
  }

 private:
  void MeasureSave() {
    std::vector<double> begins, saves, dds;
    for (int round = 0; round < rounds_; ++round) {
      const auto start = SteadyClock::now();
      const PendingSave save = Must(plain_.client.BeginSave("bench"));
      begins.push_back(SecondsSince(start));
      const uint64_t bytes = Must(save.Wait()).bytes;
      saves.push_back(SecondsSince(start));
      Must(plain_.client.admin().DeleteCheckpoint("bench"));
      dds.push_back(Seconds([&] {
        Must(ServerProcess::Start(
            {"sh", "-c",
             R"(dd if=/dev/zero of="$0" bs=1M count="$1" iflag=count_bytes conv=fsync status=none && echo done)",
             folder_ + "/dd", std::to_string(bytes)},
            "done"));
      }));
      std::filesystem::remove(folder_ + "/dd");
    }
    table_.Add(
        {"begin a save", absl::StrFormat("%.1f ms", Median(begins) * 1000)});
    AddTimes("save", Median(saves), "dd conv=fsync", Median(dds));
  }

  void MeasurePushesDuringSave() {
    const pid_t server = plain_.cluster.servers[0]->pid();
    std::vector<double> alone, during;
    double growth = 0;
    for (int round = 0; round < rounds_; ++round) {
      alone.push_back(load_.Push(plain_.callers, For(1)));
      const auto before = static_cast<double>(ResidentBytes(server));
      const PendingSave save = Must(plain_.client.BeginSave("bench"));
      std::atomic<bool> saving = true;
      auto rate = std::async(std::launch::async, [&] {
        return load_.Push(plain_.callers, [&] { return saving.load(); });
      });
      Must(save.Wait([&](uint64_t, uint64_t) {
        growth = std::max(
            growth, static_cast<double>(ResidentBytes(server)) / before - 1);
      }));
      saving = false;
      during.push_back(rate.get());
      Must(plain_.client.admin().DeleteCheckpoint("bench"));
    }
    AddRates("push during a save", Median(during), Median(alone));
    table_.Add({"memory growth then, at most",
                absl::StrFormat("%.1f%%", 100 * growth)});
  }

  // Both start from a new process, and from files in the page cache.
  void MeasureRestore() {
    Must(plain_.client.Save("bench"));
    const std::vector<std::string> redis_flags = {"--dir", folder_};
    {
      const RedisServer redis = StartRedis(redis_flags);
      load_.Insert(EachWith([&] { return ConnectToRedis(redis.port); }));
      SaveRedis(redis.port);
    }
    std::vector<double> restores, redis_loads;
    for (int round = 0; round < rounds_; ++round) {
      {
        const LocalCluster fresh = Must(LocalCluster::Start(
            1, 0, {"--log-level=warning", "--checkpoint-dir=" + folder_}));
        const Client client = ConnectTo(fresh);
        restores.push_back(Seconds([&] { Must(client.Restore("bench")); }));
        load_.Pull(CallersOf(client), For(0));
      }
      RedisServer redis;
      redis_loads.push_back(Seconds([&] { redis = StartRedis(redis_flags); }));
      load_.Pull(EachWith([&] { return ConnectToRedis(redis.port); }), For(0));
    }
    AddTimes("restore", Median(restores), "Redis loading", Median(redis_loads));
  }

  // A round is as long as the time from one compaction to the next.
  void MeasureLog(const std::string& mode) {
    Filled logged(load_, "--durability=" + mode, folder_ + "/" + mode);
    const size_t keys = rows_ * 9 / 4;
    std::vector<double> with, without;
    for (int round = 0; round < rounds_; ++round) {
      with.push_back(load_.Push(logged.callers, ForKeys(keys)));
      // A compaction that is under way must not slow the other server.
      kill(logged.cluster.servers[0]->pid(), SIGSTOP);
      sync();
      without.push_back(load_.Push(plain_.callers, ForKeys(keys)));
      kill(logged.cluster.servers[0]->pid(), SIGCONT);
    }
    AddRates("push with --durability " + mode, Median(with), Median(without));
    logged.cluster.servers[0]->Stop(SIGKILL);
    const double restart = Seconds([&] { Must(logged.cluster.Restart(0)); });
    load_.Pull(logged.callers, For(0));
    table_.Add({"restart after kill -9", absl::StrFormat("%.1f s", restart)});
  }

  void AddTimes(const char* name, double ours, const char* peer,
                double theirs) {
    table_.Add({name, absl::StrFormat("%.2f s", ours),
                absl::StrFormat("%.2f s, %s", theirs, peer),
                absl::StrFormat("%.2fx", theirs / ours)});
  }

  void AddRates(const std::string& name, double rate, double plain_rate) {
    table_.Add({name, absl::StrFormat("%.2f M keys/s", rate / 1e6),
                absl::StrFormat("%.2f M keys/s without", plain_rate / 1e6),
                absl::StrFormat("%.2fx", rate / plain_rate)});
  }

  const int rounds_;
  const size_t rows_;
  const std::string folder_;
  Load load_;
  Filled plain_;
  TextTable table_{{"WHAT", "SHERWOOD", "AGAINST", "SPEED"}};
};

}  // namespace

void RunDurabilityBenchmark(const Options& options) {
  std::cout << "Durability: " << WithCommas(options.rows)
            << " rows of dim 16, one server\n"
            << std::flush;
  InScratchFolder(options.directory, [&](const std::string& folder) {
    DurabilityBenchmark(options, folder).Run();
  });
}

}  // namespace sherwood::bench
