// Loads on servers that someone else has started.

#include <thread>

#include "base/random_id.h"
#include "bench/benchmarks.h"
#include "bench/load.h"
#include "cli/text_table.h"
#include "client/describe_servers.h"
#include "os/stop_signals.h"

namespace sherwood::bench {
namespace {

// What was measured of pulls, or of pushes.
struct CallFigures {
  std::string Latencies() const {
    return absl::StrFormat("%.3g, %.3g ms", Median(seconds) * 1e3,
                           Percentile(seconds, 99) * 1e3);
  }

  std::vector<double> rates;    // Of each turn.
  std::vector<double> seconds;  // Of each call.
};

// Fills the table, and then pulls and pushes in short turns.
void MeasureCalls(Load& load, const Callers& callers, const Options& options) {
  constexpr int kTurnsOfEach = 4;  // In a round.
  const double insert_rate = load.Insert(callers);
  const double seconds = TurnSeconds(options);
  CallFigures pulls, pushes;
  for (int turn = 0; turn < options.rounds * kTurnsOfEach; ++turn) {
    pulls.rates.push_back(load.TimePulls(callers, For(seconds), pulls.seconds));
    pushes.rates.push_back(
        load.TimePushes(callers, For(seconds), pushes.seconds));
  }
  TextTable table(
      {"", "INSERT", "PULL", "PUSH", "PULL: P50, P99", "PUSH: P50, P99"});
  table.Add({"Sherwood", Millions(insert_rate), Millions(Median(pulls.rates)),
             Millions(Median(pushes.rates)), pulls.Latencies(),
             pushes.Latencies()});
  std::cout << table.ToString() << std::flush;
}

}  // namespace

void LoadOwnCluster(const OwnCluster& cluster, const Options& options) {
  const StopSignals signals({SIGINT, SIGTERM, SIGHUP});
  std::thread([signals] {
    signals.Wait();
    Fail("interrupted");
  }).detach();

  Must(internal::Ping(cluster.servers, {.timeout = std::chrono::seconds(5)}));
  // Static, so that the table goes however the run ends.
  static const Client client = Must(Client::Connect(cluster.servers));
  static const TableConfig config = {
      absl::StrFormat("sherwood-bench-%016x", RandomId()), cluster.dim,
      Sgd{kLearningRate}};
  const auto drop = [] {
    std::cerr << "Dropping the table.\n";
    const absl::Status dropped = client.admin().DropTable(config.name);
    if (!dropped.ok() && !absl::IsNotFound(dropped))
      std::cerr << "sherwood-bench: " << dropped.message()
                << ". Run: sherwood drop " << config.name << "\n";
  };
  std::at_quick_exit(drop);

  Load load(options.rows, {cluster.dim, cluster.batch});
  std::cout << "Table '" << config.name << "': " << WithCommas(load.rows())
            << " rows of dim " << cluster.dim << ", "
            << WithCommas(cluster.batch) << " keys a call, " << cluster.callers
            << " in flight; millions of keys a second\n"
            << std::flush;
  MeasureCalls(load, CallersOf(client, config, cluster.callers), options);
  drop();
}

void CallOnCommand(const std::string& servers, const Options& options) {
  const Callers callers =
      CallersOf(Must(Client::Connect(servers, {.credentials = Credentials()})));
  Load load(options.rows);
  std::string what;
  for (double seconds = 0; std::cin >> what >> seconds;) {
    const double rate = what == "insert" ? load.Insert(callers)
                        : what == "pull" ? load.Pull(callers, For(seconds))
                                         : load.Push(callers, For(seconds));
    std::cout << rate << "\n" << std::flush;
  }
}

}  // namespace sherwood::bench
