// What a second copy costs, and what trainers notice of a new server and of a
// dead one.

#include <csignal>
#include <thread>

#include "absl/strings/str_format.h"
#include "base/mutex.h"
#include "bench/benchmarks.h"
#include "bench/cpu_time.h"
#include "bench/load.h"
#include "bench/local_etcd.h"
#include "bench/scratch_folder.h"
#include "cli/text_table.h"
#include "client/compare_copies.h"

namespace sherwood::bench {
namespace {

class Elastic {
 public:
  Elastic(const std::string& etcd_host, uint32_t replicas)
      : command_({SiblingProgram("sherwood-server"), "--listen=127.0.0.1:0",
                  "--log-level=error", "--etcd=http://" + etcd_host + ":2379",
                  absl::StrCat("--cluster=", replicas),
                  absl::StrCat("--replicas=", replicas)}) {
    while (local.servers.size() < 2) {
      Add();
      while (!IsSettled())
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    callers = CallersOf(ConnectTo(local));
  }

  void Add() { local.servers.push_back(Must(ServerProcess::Start(command_))); }

  bool IsSettled() const {
    const std::vector<ServerInfo> infos = Must(
        DescribeServers(local.addresses(), {.credentials = Credentials()}));
    const auto [least, most] =
        std::ranges::minmax(infos, {}, &ServerInfo::copies);
    return infos.size() == local.servers.size() &&
           most.copies <= least.copies + 1 && least.copies > 0 &&
           least.redundancy.lost + least.redundancy.moving == 0;
  }

  double CpuSeconds() const {
    double seconds = 0;
    for (const auto& server : local.servers)
      seconds += CpuSecondsOf(server->pid());
    return seconds;
  }

  LocalCluster local;
  Callers callers;

 private:
  const std::vector<std::string> command_;
};

// Pulls and pushes until `happen` returns, and for a moment more. Any call that
// fails ends the benchmark. Returns the longest, in seconds.
double LongestCallWhile(Load& load, const Elastic& cluster,
                        const std::function<void()>& happen) {
  Mutex mutex;
  double longest = 0;
  {
    const std::jthread trainer([&](const std::stop_token& stop) {
      for (bool last = false; !last;) {
        last = stop.stop_requested();
        for (const auto run : {&Load::Pull, &Load::Push}) {
          // Each caller's thread asks between one call and the next.
          const auto start = SteadyClock::now();
          (load.*run)(cluster.callers, [&] {
            thread_local auto began = start;
            const MutexLock lock(mutex);
            longest = std::max(longest, SecondsSince(std::exchange(
                                            began, SteadyClock::now())));
            return SecondsSince(start) < 0.1;
          });
        }
      }
    });
    happen();
  }
  return longest;
}

void RunElastic(const Options& options, const std::string& folder) {
  const std::string host = RandomLoopbackNetwork() + "1";
  const auto etcd = Must(StartEtcd(host, folder));
  std::optional<Elastic> one(std::in_place, host, 1);
  Elastic two(host, 2);
  Load load(options.rows);
  load.Insert(one->callers);
  load.Insert(two.callers);

  const double seconds = std::min(2.0, static_cast<double>(options.rows) / 4e6);
  TextTable costs({"SERVER CPU, NS A KEY", "ONE COPY", "TWO", "RATIO"});
  for (const auto& [name, run] :
       {std::pair("pull", &Load::Pull), {"push", &Load::Push}}) {
    const auto cost = [&, run = run](const Elastic& cluster) {
      const auto start = SteadyClock::now();
      const double before = cluster.CpuSeconds();
      const double rate = (load.*run)(cluster.callers, For(seconds));
      return (cluster.CpuSeconds() - before) * 1e9 /
             (rate * SecondsSince(start));
    };
    std::vector<double> ones, twos, ratios;
    for (int round = 0; round < options.rounds; ++round) {
      ones.push_back(cost(*one));
      twos.push_back(cost(two));
      ratios.push_back(twos.back() / ones.back());
    }
    costs.Add({name, absl::StrFormat("%.0f", Median(ones)),
               absl::StrFormat("%.0f", Median(twos)),
               absl::StrFormat("%.2fx", Median(ratios))});
  }
  one.reset();

  TextTable events({"WITH TWO COPIES", "TOOK", "LONGEST CALL"});
  const auto measure = [&](const char* name,
                           const std::function<void()>& cause) {
    const auto start = SteadyClock::now();
    const double longest = LongestCallWhile(load, two, [&] {
      cause();
      while (!two.IsSettled())
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
    });
    events.Add({name, absl::StrFormat("%.1f s", SecondsSince(start)),
                absl::StrFormat("%.0f ms", longest * 1e3)});
  };
  measure("grow from 2 servers to 3", [&] { two.Add(); });
  measure("kill -9 the planner, and rebuild", [&] {
    two.local.servers[0]->Stop(SIGKILL);
    two.local.servers.erase(two.local.servers.begin());
    // Describing the cluster would wait for it too, until it has been removed.
    Must(ConnectTo(two.local).admin().ListTables());
  });
  if (!Must(internal::CompareCopies(ConnectTo(two.local))).differences.empty())
    Fail("the copies differ");
  std::cout << "Elastic: " << WithCommas(options.rows)
            << " rows of dim 16, on two servers\n"
            << costs.ToString() << events.ToString() << "\n";
}

}  // namespace

void RunElasticBenchmark(const Options& options) {
  InScratchFolder(options.directory, [&](const std::string& folder) {
    RunElastic(options, folder);
  });
}

}  // namespace sherwood::bench
