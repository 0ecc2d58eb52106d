// End to end over loopback, with one core for the client and one for the
// server.

#include <array>

#include "absl/strings/str_format.h"
#include "bench/cores.h"
#include "bench/load.h"
#include "bench/peers.h"
#include "cli/server_process.h"
#include "cli/text_table.h"
#include "sherwood/client.h"

namespace sherwood::bench {
namespace {

constexpr double kRoundSeconds = 1.5;

struct Contender {
  std::string name;
  bool trains;
  Callers callers;
  double insert_rate = 0;
  std::vector<double> pull_rates, push_rates;
};

void Measure(std::span<Contender> contenders, const Options& options) {
  Load load(options.rows);
  for (Contender& contender : contenders)
    contender.insert_rate = load.Insert(contender.callers);
  for (int i = 0; i < options.rounds; ++i) {
    for (Contender& contender : contenders)
      contender.pull_rates.push_back(
          load.Pull(contender.callers, For(kRoundSeconds)));
    for (Contender& contender : contenders) {
      if (contender.trains)
        contender.push_rates.push_back(
            load.Push(contender.callers, For(kRoundSeconds)));
    }
  }
}

void Print(std::span<const Contender> contenders) {
  TextTable table({"SERVER", "INSERT", "PULL", "PUSH",
                   "SHERWOOD'S LEAD: INSERT, PULL, PUSH"});
  const Contender& ours = contenders[0];
  for (const Contender& peer : contenders) {
    const auto millions = [](double rate) {
      return absl::StrFormat("%.2f", rate / 1e6);
    };
    std::string lead =
        absl::StrFormat("%.1fx, %.1fx", ours.insert_rate / peer.insert_rate,
                        Median(ours.pull_rates) / Median(peer.pull_rates));
    if (peer.trains)
      absl::StrAppendFormat(&lead, ", %.1fx",
                            Median(ours.push_rates) / Median(peer.push_rates));
    table.Add({peer.name, millions(peer.insert_rate),
               millions(Median(peer.pull_rates)),
               peer.trains ? millions(Median(peer.push_rates)) : "-",
               &peer == &ours ? "" : lead});
  }
  std::cout << table.ToString() << "\n";
}

}  // namespace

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

void RunNetworkBenchmark(const Options& options) {
  std::cout << "End to end: " << WithCommas(options.rows)
            << " rows of dim 16, 16,384 keys a call, two in flight; millions "
               "of keys a second\n"
            << std::flush;
  const Cores cores;
  cores.MoveTo(0);
  const LocalCluster cluster =
      Must(LocalCluster::Start(1, 0, {"--log-level=warning"}));
  const LocalCluster halves =
      Must(LocalCluster::Start(1, 0, {"--log-level=warning"}));
  const auto plain = Must(
      ServerProcess::Start({SiblingProgram("sherwood-bench"), "plain-server"}));
  const RedisServer redis =
      StartRedis({"--dbfilename", "sherwood-bench-none.rdb"});
  cores.MoveTo(1);

  const Client narrow = Must(Client::Connect(
      halves.addresses(),
      {.credentials = Credentials(), .wire_dtype = Dtype::kBfloat16}));
  std::array<Contender, 4> contenders = {
      {{"Sherwood", true, CallersOf(ConnectTo(cluster))},
       {"plain gRPC", true},
       {"Redis", false},
       {"Sherwood, bfloat16", true, CallersOf(narrow, Dtype::kBfloat16)}}};
  for (size_t i = 0; i < kCallsInFlight; ++i) {
    contenders[1].callers[i] = ConnectToPlainGrpc(plain->address());
    contenders[2].callers[i] = ConnectToRedis(redis.port);
  }
  Measure(contenders, options);
  Print(contenders);
}

}  // namespace sherwood::bench
