// What metrics and TLS cost, with one core for the client and one for the
// server.

#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "absl/strings/str_format.h"
#include "bench/benchmarks.h"
#include "bench/cores.h"
#include "bench/load.h"
#include "bench/scrape.h"
#include "bench/scratch_folder.h"
#include "cli/text_table.h"
#include "server/rpc/rpc_metrics.h"
#include "storage/table/table_counters.h"

namespace sherwood::bench {
namespace {

// The machine's speed drifts by far more than 2%, so turns are many.
constexpr int kTurnsPerRound = 16;
constexpr size_t kSmallBatch = 16;
constexpr int kTables = 26;

// All that a server does to count one pull of one table. It cannot be turned
// off, and is too small to see beside the call, so it is timed alone.
double CountingSeconds() {
  constexpr int kCalls = 1'000'000;
  RpcMetrics metrics;
  const RpcMetrics::Method method = metrics.Of("Pull");
  TableCounters table;
  const auto start = SteadyClock::now();
  for (int i = 0; i < kCalls; ++i) {
    const auto arrived = SteadyClock::now();
    table.pulled_keys += kSmallBatch;
    table.pull_hits += kSmallBatch;
    method.CountKeys(kSmallBatch);
    method.CountCall(SteadyClock::now() - arrived, 1, 1);
  }
  return SecondsSince(start) / kCalls;
}

// Runs the two in turns, and adds the median of their ratios.
void Compare(const std::string& name, const Options& options, TextTable& table,
             const std::function<double()>& with,
             const std::function<double()>& without) {
  std::vector<double> withs, withouts;
  for (int turn = 0; turn < options.rounds * kTurnsPerRound; ++turn) {
    if (turn % 2 == 0) withs.push_back(with());
    withouts.push_back(without());
    if (turn % 2 != 0) withs.push_back(with());
  }
  table.Add({name, Millions(Median(withs)), Millions(Median(withouts)),
             absl::StrFormat("%.3fx", MedianRatio(withs, withouts))});
}

void Run(const Options& options, const std::string& folder) {
  Must(ServerProcess::Start({SiblingProgram("sherwood-credentials"), folder},
                            "are in"));
  const Cores cores;
  cores.MoveTo(0);
  const LocalCluster plain = Must(LocalCluster::Start(
      1, 0, {"--log-level=warning", "--metrics-listen=127.0.0.1:0"}));
  const LocalCluster secure = Must(LocalCluster::Start(
      1, 0,
      {"--log-level=warning", "--tls-cert=" + folder + "/server/cert.pem",
       "--tls-key=" + folder + "/server/key.pem",
       "--write-tokens=" + folder + "/server/write-tokens"}));
  cores.MoveTo(1);
  const Client client = ConnectTo(plain);
  for (int i = 1; i < kTables; ++i)
    Must(client.CreateTable({absl::StrCat("idle", i), kNetworkDim}));
  const Callers callers = CallersOf(client);
  const Callers tls_callers =
      CallersOf(ConnectTo(secure, {.tls_ca = folder + "/writer/ca.pem",
                                   .token_file = folder + "/writer/token"}));
  Load load(options.rows);
  load.Insert(callers);
  load.Insert(tls_callers);

  const double seconds = TurnSeconds(options);
  TextTable table({"WHAT", "WITH", "WITHOUT", "SPEED"});
  for (const auto& [name, run] :
       {std::pair("pull", &Load::Pull), {"push", &Load::Push}}) {
    const auto on = [&, run = run](const Callers& these) {
      return [&, run] { return (load.*run)(these, For(seconds)); };
    };
    const auto scraped = [&] {
      const std::jthread scraper(ScrapeMetrics, std::cref(*plain.servers[0]));
      return on(callers)();
    };
    Compare(absl::StrCat(name, ", with a scrape in each turn"), options, table,
            scraped, on(callers));
    Compare(absl::StrCat(name, ", with TLS and a token"), options, table,
            on(tls_callers), on(callers));
  }
  std::cout << table.ToString();

  const auto start = SteadyClock::now();
  for (int i = 0; i < kTurnsPerRound; ++i) ScrapeMetrics(*plain.servers[0]);
  std::cout << absl::StrFormat("A scrape of %d tables takes %.1f ms.\n",
                               kTables,
                               SecondsSince(start) / kTurnsPerRound * 1e3);
  const double counting = CountingSeconds();
  const double calls = Load(load.rows(), {.batch = kSmallBatch})
                           .Pull(callers, For(4 * seconds)) /
                       kSmallBatch;
  std::cout << absl::StrFormat(
      "Counting takes %.0f ns a call: %.2f%% of a pull of %d keys.\n\n",
      counting * 1e9, counting * calls * 100, kSmallBatch);
}

}  // namespace

void RunOverheadBenchmark(const Options& options) {
  std::cout
      << "Overheads: " << WithCommas(options.rows)
      << " rows of dim 16, 16,384 keys a call; millions of keys a second\n"
      << std::flush;
  InScratchFolder(std::filesystem::temp_directory_path(),
                  [&](const std::string& folder) { Run(options, folder); });
}

}  // namespace sherwood::bench
