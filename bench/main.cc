#include "bench/benchmarks.h"
#include "bench/step/baseline.h"
#include "core/limits.h"
#include "program/command_line.h"

namespace sherwood::bench {
namespace {

struct Benchmark {
  const char* name;
  const char* help;
  void (*run)(const Options&);
};

// In the order that they must run in.
constexpr Benchmark kBenchmarks[] = {
    {"step", "A training step over 26 tables, against a tuned baseline",
     RunStepBenchmark},
    {"storage", "Memory, rates and stalls, against other maps",
     RunStorageBenchmark},
    {"scale", "Storage with ten times the rows", RunScaleBenchmark},
    {"spill", "The step on tables ten times the memory, against RocksDB",
     RunSpillBenchmark},
    {"cold", "Ten times the rows through little memory, and reads of them",
     RunColdBenchmark},
    {"frozen", "Lookups in a frozen table, against absl::flat_hash_map",
     RunFrozenBenchmark},
    {"stream", "Endless keys in bounded memory, against exact LRU",
     RunStreamBenchmark},
    {"overhead", "What metrics and TLS cost", RunOverheadBenchmark},
    {"durability", "Saves, restores and the log, against dd and Redis",
     RunDurabilityBenchmark},
    {"elastic", "A second copy, a new server and a dead one; it needs etcd",
     RunElasticBenchmark},
    {"follow", "A follower's freshness, its cost to training, and its memory",
     RunFollowerBenchmark}};

void AddStepOptions(CLI::App& command, StepOptions& step) {
  command
      .add_option("--batch", step.batches,
                  "Keys for each table in a step; each size is a race")
      ->delimiter(',')
      ->check(CLI::Range(1, 1 << 17));
  command.add_option("--dim", step.dim, "The row's width")
      ->check(CLI::IsMember(
          std::vector(std::begin(kBaselineDims), std::end(kBaselineDims))));
  command
      .add_option_function<std::string>(
          "--optimizer",
          [&](const std::string& name) { step.adam = name == "adam"; },
          "What the servers train with")
      ->check(CLI::IsMember({"adagrad", "adam"}))
      ->default_str("adagrad");
  command
      .add_option_function<size_t>(
          "--steps", [&](size_t steps) { step.steps = steps; },
          "By default, enough for a table to draw 4,096,000 keys, or --rows "
          "if that is less")
      ->check(CLI::Range(1, 100'000'000));
  command.add_flag("--uniform", step.uniform,
                   "Use one table, and draw uniformly from --rows keys");
}

void AddBaselineServer(CLI::App& app, StepModel& model) {
  CLI::App* command = app.add_subcommand("baseline-server")->group("");
  command->add_option("tables", model.tables)->required();
  command->add_option("dim", model.dim)->required();
  command->add_option("adam", model.adam)->required();
}

void AddCommands(CLI::App& app, Options& options) {
  for (const auto& [name, help, run] : kBenchmarks)
    app.add_subcommand(name, help);
  app.add_subcommand("soak",
                     "A long mixed run, which watches for leaks; only if named")
      ->add_option("--minutes", options.soak_minutes, "How long")
      ->check(CLI::Range(0.01, 1440.0));
  AddStepOptions(*app.get_subcommand("step"), options.step);
  app.get_subcommand("storage")
      ->add_option("--dims", options.dims, "Row widths")
      ->delimiter(',')
      ->check(CLI::Range(1U, kMaxDim));
  app.get_subcommand("stream")
      ->add_option("--dim", options.stream_dim, "The row's width")
      ->check(CLI::Range(1U, kMaxDim));
  for (const char* name :
       {"step", "spill", "cold", "frozen", "durability", "soak"}) {
    app.get_subcommand(name)
        ->add_option("--dir", options.directory, "A folder on the disk to use")
        ->check(CLI::ExistingDirectory);
  }
}

CLI::Option* AddOwnCluster(CLI::App& app, OwnCluster& own) {
  constexpr char kGroup[] = "Your own cluster";
  CLI::Option* servers =
      app.add_option(
             "--servers", own.servers,
             "Load these instead, in a table that is dropped afterwards")
          ->type_name("HOST:PORT,...")
          ->group(kGroup);
  const auto add = [&](const char* flag, auto& value, const char* help,
                       size_t most) {
    app.add_option(flag, value, help)
        ->needs(servers)
        ->group(kGroup)
        ->check(CLI::Range(size_t{1}, most));
  };
  add("--table-dim", own.dim, "The row's width", kMaxDim);
  add("--batch", own.batch, "Keys in a call", 1 << 20);
  add("--callers", own.callers, "Calls in flight", 256);
  return servers;
}

int Main(int argc, char** argv) {
  Options options;
  OwnCluster own;
  StepModel baseline;
  CLI::App app(
      "Measures Sherwood beside its peers. With no command, runs all the "
      "benchmarks.",
      "sherwood-bench");
  app.require_subcommand(0, 1)->fallthrough();
  app.option_defaults()->always_capture_default();
  CLI::Option* rows =
      app.add_option("--rows", options.rows, "Rows in each table")
          ->check(CLI::Range(size_t{20'000}, size_t{10'000'000'000}));
  CLI::Option* rounds =
      app.add_option("--rounds", options.rounds,
                     "Each is several turns for every contender")
          ->check(CLI::Range(1, 1000));
  AddCommands(app, options);
  app.get_subcommand("soak")->excludes(rows)->excludes(rounds);
  CLI::Option* servers = AddOwnCluster(app, own);
  app.add_subcommand("caller")
      ->group("")
      ->add_option("addresses", own.servers)
      ->required();
  AddBaselineServer(app, baseline);
  AddVariablesAndConfigFile(app);
  // Many shells have SHERWOOD_SERVERS set, to a cluster that is at work.
  servers->envname("");
  app.callback([&] {
    if (servers->count() > 0 && !app.get_subcommands().empty())
      throw CLI::ValidationError(
          "--servers takes no command: each starts servers of its own");
    if (app.got_subcommand("step") && rows->count() > 0 && options.step.steps &&
        !options.step.uniform)
      throw CLI::ValidationError(
          "--rows has no effect beside --steps, unless with --uniform");
  });
  if (const std::optional<int> exit_code = Parse(app, argc, argv))
    return *exit_code;
  unsetenv("SHERWOOD_CONFIG");  // It is ours, not the servers'.

  if (servers->count() > 0) {
    LoadOwnCluster(own, options);
    return 0;
  }
  if (app.got_subcommand("baseline-server")) ServeBaseline(baseline);
  if (app.got_subcommand("caller")) CallOnCommand(own.servers, options);
  if (app.got_subcommand("soak")) RunSoak(options);
  for (const auto& [name, help, run] : kBenchmarks) {
    if (app.get_subcommands().empty() || app.got_subcommand(name)) run(options);
  }
  return 0;
}

}  // namespace
}  // namespace sherwood::bench

int main(int argc, char** argv) { return sherwood::bench::Main(argc, argv); }
