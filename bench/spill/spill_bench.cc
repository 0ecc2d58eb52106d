// The step on tables that are ten times a server's memory.

#include "bench/benchmarks.h"
#include "bench/scratch_folder.h"
#include "bench/spill/rocksdb_peer.h"
#include "bench/spill/spilling_server.h"
#include "bench/step/race.h"
#include "bench/turns.h"
#include "cli/text_table.h"
#include "os/resident_bytes.h"

namespace sherwood::bench {
namespace {

constexpr size_t kSpillMemory = 256 << 20;
constexpr size_t kSpillBatch = 4096;
constexpr StepModel kSpillModel = {.tables = 26, .dim = 64};
// A key, its weights and Adagrad's state.
constexpr double kSpillRowBytes = 8 + 2 * 4 * kSpillModel.dim;
// After these, the rows' bytes are ten times the memory.
constexpr size_t kStepsToFill = 1380;
constexpr size_t kSpillStepsInATurn = 20;

struct SpillResult {
  // For the spilling server and the one in memory, or for the peer.
  StepRace::Totals totals[2];
  double restart_seconds[2];
  size_t checked_rows;
  size_t peak_bytes;
  SpillFigures before, after;  // The timed steps.
  // From then on, while the files turn over.
  double turnovers;
  double written_share;
  double most_cold_share;
  double most_disk_share;
};

struct SpillPlan {
  size_t filling_turns;
  size_t timed_turns;
  size_t turn_steps;

  size_t steps() const { return (filling_turns + timed_turns) * turn_steps; }
};

void TakeTurns(StepRace& race, size_t turns, const SpillPlan& plan,
               const Yield& yield) {
  for (; turns > 0; --turns) {
    race.TakeTurn(plan.turn_steps);
    yield();
  }
}

SpillResult RacePeer(const SpillPlan& plan, const std::string& folder,
                     const Yield& yield) {
  const StepContender peer = {
      "RocksDB", nullptr,
      OpenRocksDbPeer(kSpillModel, kSpillMemory, folder + "/rocksdb")};
  if (peer.callers.empty()) return {};
  StepRace race(StepWorkload::Criteo(kSpillBatch), kSpillModel, plan.steps(),
                {&peer, 1});
  TakeTurns(race, plan.filling_turns, plan, yield);
  race.TakeTotals();
  TakeTurns(race, plan.timed_turns, plan, yield);
  return {.totals = {race.TakeTotals()[0]}, .checked_rows = race.Check()};
}

SpillFigures FiguresBetweenTurns(const ServerProcess& server) {
  kill(server.pid(), SIGCONT);
  const SpillFigures figures = SpillFigures::Of(server);
  kill(server.pid(), SIGSTOP);
  return figures;
}

// It takes the same steps again and again, so the tables no longer grow.
void TurnOver(const StepContender& contender, const SpillPlan& plan,
              const std::string& folder, SpillResult& result) {
  StepRace race(StepWorkload::Criteo(kSpillBatch), kSpillModel,
                2 * plan.steps(), {&contender, 1});
  const SpillFigures first = FiguresBetweenTurns(*contender.server);
  for (size_t turn = 1; first.cold_rows > 0 && result.turnovers < 3; ++turn) {
    race.TakeTurn(plan.turn_steps);
    if (turn % (plan.filling_turns + plan.timed_turns) == 0) race.Rewind();
    const SpillFigures now = FiguresBetweenTurns(*contender.server);
    const double spilled = now.spilled_rows - first.spilled_rows;
    result.turnovers = spilled / now.cold_rows;
    result.written_share =
        (now.written_bytes - first.written_bytes) / (spilled * kSpillRowBytes);
    result.most_cold_share =
        std::max(result.most_cold_share,
                 BytesIn(folder, "rows-") / (now.rows * kSpillRowBytes));
    result.most_disk_share = std::max(
        result.most_disk_share, BytesIn(folder) / (now.rows * kSpillRowBytes));
  }
  kill(contender.server->pid(), SIGCONT);
}

SpillResult RaceServers(const SpillPlan& plan, const std::string& folder,
                        const Yield& yield) {
  LocalCluster clusters[] = {StartWithMemory(kSpillMemory, folder + "/spill"),
                             StartWithMemory(0, folder + "/memory")};
  StepContender contenders[2];
  for (const int i : {0, 1}) {
    TableConfig config = StepTable(kSpillModel);
    config.spill = i == 0;
    Callers callers = CallersOf(ConnectTo(clusters[i], {}, Transport::kAuto),
                                config, kCallsInFlight, kSpillModel.tables);
    contenders[i] = {config.spill ? "spilling" : "in memory",
                     std::move(clusters[i].servers[0]), std::move(callers)};
  }
  SpillResult result = {};
  StepRace race(StepWorkload::Criteo(kSpillBatch), kSpillModel, plan.steps(),
                contenders);
  TakeTurns(race, plan.filling_turns, plan, yield);
  race.TakeTotals();
  result.before = FiguresBetweenTurns(*contenders[0].server);
  TakeTurns(race, plan.timed_turns, plan, yield);
  result.after = FiguresBetweenTurns(*contenders[0].server);
  std::ranges::copy(race.TakeTotals(), result.totals);
  result.peak_bytes = PeakResidentBytes(contenders[0].server->pid());
  yield();  // The peer ends here.

  for (const int i : {0, 1}) {
    clusters[i].servers[0] = std::move(contenders[i].server);
    result.restart_seconds[i] = TimeRestart(clusters[i]);
    contenders[i].server = std::move(clusters[i].servers[0]);
    kill(contenders[i].server->pid(), SIGSTOP);
  }
  result.checked_rows = race.Check();
  contenders[1].server->Stop(SIGKILL);
  TurnOver(contenders[0], plan, folder + "/spill", result);
  result.peak_bytes = std::max(result.peak_bytes,
                               PeakResidentBytes(contenders[0].server->pid()));
  contenders[0].server->Stop(SIGKILL);
  return result;
}

void PrintSpill(const SpillResult& own, const SpillResult& peer,
                const SpillPlan& plan) {
  const auto steps = static_cast<double>(plan.timed_turns * plan.turn_steps);
  TextTable table(
      {"", "ELAPSED", "CPU", "LONGEST STEP", "SPILLING'S SPEED", "RESTART"});
  const auto add = [&](const char* name, const StepRace::Totals& totals,
                       double restart) {
    table.Add({name, absl::StrFormat("%.1f", totals.elapsed * 1e3 / steps),
               absl::StrFormat("%.1f", (totals.server_cpu + totals.client_cpu) *
                                           1e3 / steps),
               absl::StrFormat("%.0f", totals.longest_step * 1e3),
               absl::StrFormat("%.2fx", totals.elapsed / own.totals[0].elapsed),
               restart > 0 ? absl::StrFormat("%.2f s", restart) : ""});
  };
  add("Sherwood, spilling", own.totals[0], own.restart_seconds[0]);
  add("Sherwood, all in memory", own.totals[1], own.restart_seconds[1]);
  if (peer.checked_rows > 0) add("hot rows over RocksDB", peer.totals[0], 0);
  std::cout << table.ToString()
            << (peer.checked_rows > 0
                    ? ""
                    : "For the peer, build with -DSHERWOOD_ROCKSDB=ON.\n")
            << absl::StrFormat(
                   "The rows were %.1f times the limit when the timed steps "
                   "began, and the peak was %d MiB. Each contender matched the "
                   "reference on %s.\n",
                   own.before.rows * kSpillRowBytes / kSpillMemory,
                   own.peak_bytes >> 20, CountOf(own.checked_rows, "row"));
  if (own.turnovers == 0) return;
  std::cout << absl::StrFormat(
      "A step reads %.0f cold rows, and spills %.0f. The index takes %.2f "
      "bytes for each cold key.\n"
      "Over %.1f turnovers, the files were written %.2f times the bytes "
      "spilled. They took at most %.2f times the rows' bytes, and the whole "
      "directory %.2f.\n",
      (own.after.cold_hits - own.before.cold_hits) / steps,
      (own.after.spilled_rows - own.before.spilled_rows) / steps,
      own.after.index_bytes / own.after.cold_rows, own.turnovers,
      own.written_share, own.most_cold_share, own.most_disk_share);
}

}  // namespace

void RunSpillBenchmark(const Options& options) {
  const size_t steps = std::min(kStepsToFill, options.rows / kSpillBatch);
  const size_t turn_steps = std::min(kSpillStepsInATurn, steps / 2);
  const SpillPlan plan = {steps / turn_steps,
                          2 * static_cast<size_t>(options.rounds), turn_steps};
  std::cout << absl::StrFormat(
                   "The step at dim %d, with %d MiB of memory; ms a step, over "
                   "%d steps after %d\n",
                   kSpillModel.dim, kSpillMemory >> 20,
                   plan.timed_turns * turn_steps, steps)
            << std::flush;
  InScratchFolder(options.directory, [&](const std::string& folder) {
    const std::vector<SpillResult> results =
        RunInTurns<SpillResult>({std::bind_front(RaceServers, plan, folder),
                                 std::bind_front(RacePeer, plan, folder)});
    PrintSpill(results[0], results[1], plan);
  });
  std::cout << "\n";
}

}  // namespace sherwood::bench
