#include "bench/peers.h"
#include "core/command_line.h"
#include "core/limits.h"

int main(int argc, char** argv) {
  namespace bench = sherwood::bench;
  bench::Options options;
  CLI::App app(
      "Measures Sherwood beside its peers. With no command, runs all the "
      "benchmarks.",
      "sherwood-bench");
  app.require_subcommand(0, 1)->fallthrough();
  app.option_defaults()->always_capture_default();
  app.add_option("--rows", options.rows, "Rows in each table")
      ->check(CLI::Range(size_t{20'000}, size_t{10'000'000'000}));
  app.add_option("--rounds", options.rounds,
                 "A rate is the median of this many")
      ->check(CLI::Range(1, 1000));
  const CLI::App* storage = app.add_subcommand(
      "storage", "Memory, rates and stalls against the pointer baseline");
  app.get_subcommand("storage")
      ->add_option("--dims", options.dims, "Row widths")
      ->delimiter(',')
      ->check(CLI::Range(1U, sherwood::kMaxDim));
  const CLI::App* network =
      app.add_subcommand("network", "End to end, against plain gRPC and Redis");
  CLI::App* stream = app.add_subcommand(
      "stream", "Endless keys in bounded memory, against exact LRU");
  stream->add_option("--dim", options.stream_dim, "The row's width")
      ->check(CLI::Range(1U, sherwood::kMaxDim));
  const CLI::App* overhead =
      app.add_subcommand("overhead", "What metrics and TLS cost");
  CLI::App* durability = app.add_subcommand(
      "durability", "Saves, restores and the log, against dd and Redis");
  durability
      ->add_option("--dir", options.directory,
                   "A folder on the disk to measure")
      ->check(CLI::ExistingDirectory);
  const CLI::App* elastic = app.add_subcommand(
      "elastic", "A second copy, a new server and a dead one; it needs etcd");
  std::string servers;
  CLI::App* caller = app.add_subcommand("caller")->group("");
  caller->add_option("servers", servers)->required();
  const CLI::App* plain_server = app.add_subcommand("plain-server")->group("");
  sherwood::AddVariablesAndConfigFile(app);
  if (const std::optional<int> exit_code = sherwood::Parse(app, argc, argv))
    return *exit_code;
  unsetenv("SHERWOOD_CONFIG");  // It is ours, not the servers'.

  if (plain_server->parsed()) bench::ServePlainGrpc();
  if (caller->parsed()) bench::CallOnCommand(servers, options);
  // Storage goes first, since it forks, and nothing may fork after gRPC starts.
  const bool all = app.get_subcommands().empty();
  if (all || storage->parsed()) bench::RunStorageBenchmark(options);
  if (all || network->parsed()) bench::RunNetworkBenchmark(options);
  if (all || stream->parsed()) bench::RunStreamBenchmark(options);
  if (all || overhead->parsed()) bench::RunOverheadBenchmark(options);
  if (all || durability->parsed()) bench::RunDurabilityBenchmark(options);
  if (all || elastic->parsed()) bench::RunElasticBenchmark(options);
}
