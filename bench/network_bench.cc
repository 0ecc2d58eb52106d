// End to end over loopback, with one core for the client and one for the
// server.

#include "bench/benchmarks.h"
#include "bench/contest.h"
#include "bench/cores.h"
#include "bench/scratch_folder.h"
#include "cli/text_table.h"
#include "proto/channel.h"
#include "proto/methods.h"

namespace sherwood::bench {
namespace {

void PrintLeads(std::span<const Contender> contenders) {
  std::vector<std::string> headings = Contender::Headings();
  headings.emplace_back("SHERWOOD'S LEAD");
  TextTable table(headings);
  const Contender& ours = contenders[0];
  for (const Contender& peer : contenders) {
    std::string lead =
        absl::StrFormat("%.2fx, %.2fx", ours.insert_rate / peer.insert_rate,
                        MedianRatio(ours.pulls.rates, peer.pulls.rates));
    if (peer.trains)
      absl::StrAppendFormat(&lead, ", %.2fx",
                            MedianRatio(ours.pushes.rates, peer.pushes.rates));
    std::vector<std::string> cells = peer.Cells();
    cells.push_back(&peer == &ours ? "" : lead);
    table.Add(cells);
  }
  std::cout << table.ToString() << "\n";
}

// One call at a time.
void CompareSmallCalls(const Contender& tcp, const Contender& local,
                       const std::string& server, const std::string& plain,
                       const Options& options) {
  constexpr size_t kKeys = 16;
  constexpr int kCallsPerTurn = 100;
  std::mt19937_64 random(1);
  std::vector<Key> keys(kKeys);
  std::vector<float> rows(kKeys * kNetworkDim);
  const auto stub = ConnectToPlainGrpc(plain, /*retries=*/false);
  const internal::Channel channel(server);
  const std::pair<const char*, std::function<void()>> calls[] = {
      {"a pull of 16 keys", [&] { tcp.callers[0]->Pull(keys, rows); }},
      {"the same, by Unix socket", [&] { local.callers[0]->Pull(keys, rows); }},
      {"an empty call to plain gRPC", [&] { stub->Pull({}, {}); }},
      {"an empty call to Sherwood", [&] {
         Must(internal::CallOnce(channel, method::kPull, {},
                                 SteadyClock::now() + std::chrono::minutes(1)));
       }}};
  std::vector<double> seconds[std::size(calls)];
  for (int turn = 0; turn < options.rounds * 10; ++turn) {
    for (size_t i = 0; i < std::size(calls) * kCallsPerTurn; ++i) {
      FillAtRandom(random, tcp.load->rows(), keys);
      const auto start = SteadyClock::now();
      calls[i / kCallsPerTurn].second();
      seconds[i / kCallsPerTurn].push_back(SecondsSince(start));
    }
  }
  TextTable table({"CALL", "P50", "P99", "THE PULL'S P50 AGAINST IT"});
  for (size_t i = 0; i < std::size(calls); ++i) {
    table.Add(
        {calls[i].first, absl::StrFormat("%.0f us", Median(seconds[i]) * 1e6),
         absl::StrFormat("%.0f us", Percentile(seconds[i], 99) * 1e6),
         absl::StrFormat("%.2fx", Median(seconds[0]) / Median(seconds[i]))});
  }
  std::cout << table.ToString() << "\n";
}

void CompareServers(const Options& options, const std::string& socket) {
  const Cores cores;
  cores.MoveTo(0);
  const auto start = [](std::vector<std::string> flags) {
    flags.emplace_back("--log-level=warning");
    return Must(LocalCluster::Start(1, 0, flags));
  };
  const LocalCluster cluster = start({});
  const LocalCluster local = start({"--unix-socket=" + socket});
  const LocalCluster halves = start({});
  const auto plain = StartPeer("plain-server");
  const auto raw = StartPeer("raw-server");
  const RedisServer redis =
      StartRedis({"--dbfilename", "sherwood-bench-none.rdb"});
  cores.MoveTo(1);

  const Client near =
      Must(Client::Connect("unix:" + socket, {.credentials = Credentials()}));
  const Client narrow = Must(Client::Connect(
      halves.addresses(),
      {.credentials = Credentials(), .wire_dtype = Dtype::kBfloat16}));
  TableConfig narrow_table = UsualTable();
  narrow_table.dtype = Dtype::kBfloat16;
  Load load(options.rows);
  Contender contenders[] = {
      {"Sherwood", &load, CallersOf(ConnectTo(cluster))},
      {"Sherwood, by Unix socket", &load, CallersOf(near)},
      {"Sherwood, bfloat16", &load, CallersOf(narrow, narrow_table)},
      {"plain gRPC", &load,
       EachWith([&] { return ConnectToPlainGrpc(plain->address()); })},
      {"Redis", &load, EachWith([&] { return ConnectToRedis(redis.port); }),
       false},
      {"raw TCP", &load,
       EachWith([&] { return ConnectToRawTcp(raw->address()); })}};
  Compete(contenders, options);
  PrintLeads(contenders);
  CompareSmallCalls(contenders[0], contenders[1], cluster.addresses(),
                    plain->address(), options);
}

}  // namespace

void RunNetworkBenchmark(const Options& options) {
  std::cout << "End to end: " << WithCommas(options.rows)
            << " rows of dim 16, 16,384 keys a call, two in flight; millions "
               "of keys a second\n"
            << std::flush;
  InScratchFolder(std::filesystem::temp_directory_path(),
                  [&](const std::string& folder) {
                    CompareServers(options, folder + "/socket");
                  });
}

}  // namespace sherwood::bench
