// Races the contenders on the training step, in turns.

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "bench/benchmarks.h"
#include "bench/scratch_folder.h"
#include "bench/step/race.h"
#include "cli/text_table.h"

namespace sherwood::bench {
namespace {

// Without --steps, each table draws this many keys: 1,000 batches of 4,096.
constexpr size_t kUsualDrawsPerTable = 4'096'000;
constexpr size_t kStepTurnsPerRound = 5;
// A turn's keys are drawn beforehand, so a long run has more turns.
constexpr size_t kMostKeysPerTurn = 16 << 20;

void PrintRace(std::span<const StepContender> contenders,
               std::span<const StepRace::Totals> totals, size_t steps,
               size_t distinct_keys) {
  const auto a_step = [&](double seconds) {
    return absl::StrFormat("%.2f", seconds * 1e3 / static_cast<double>(steps));
  };
  const double a_key = 1e9 / static_cast<double>(distinct_keys);
  TextTable table({"", "ELAPSED", "SERVER CPU", "CLIENT CPU", "LONGEST STEP",
                   "SERVER MIB", "SPEED", "NS A KEY: SERVER, CLIENT"});
  for (size_t i = 0; const StepRace::Totals& own : totals) {
    table.Add({contenders[i++].name, a_step(own.elapsed),
               a_step(own.server_cpu), a_step(own.client_cpu),
               absl::StrFormat("%.1f", own.longest_step * 1e3),
               WithCommas(own.resident_bytes >> 20),
               absl::StrFormat("%.2fx", totals[0].elapsed / own.elapsed),
               absl::StrFormat("%.0f, %.0f", own.server_cpu * a_key,
                               own.client_cpu * a_key)});
  }
  std::cout << table.ToString() << "A step has "
            << CountOf(distinct_keys / steps, "distinct key")
            << ", and the last column is for each of those.\n";
}

void Race(const StepWorkload& workload, size_t steps, const Options& options,
          const std::string& folder) {
  const StepModel model = {workload.tables(), options.step.dim,
                           options.step.adam};
  const Cores cores;
  const std::vector<StepContender> contenders =
      StartContenders(model, cores, folder);
  StepRace race(workload, model, steps, contenders);
  const size_t turns =
      std::max(options.rounds * kStepTurnsPerRound,
               steps * workload.keys_per_step() / kMostKeysPerTurn);
  for (size_t turn = 0; turn < turns; ++turn)
    race.TakeTurn(steps * (turn + 1) / turns - steps * turn / turns);
  const size_t checked = race.Check();
  PrintRace(contenders, race.TakeTotals(), steps, race.distinct_keys());
  std::cout << "Every contender matched the reference on "
            << CountOf(checked, "row") << ".\n\n";
}

// Returns whether `work` succeeded. This process does not start gRPC, so later
// benchmarks can still fork.
bool RunInChild(const std::function<void()>& work) {
  std::cout << std::flush;
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    work();
    std::cout << std::flush;
    _exit(0);
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

void RunStepBenchmark(const Options& options) {
  const StepOptions& step = options.step;
  for (const size_t batch : step.batches) {
    const StepWorkload workload =
        step.uniform ? StepWorkload::OneUniformTable(batch, options.rows)
                     : StepWorkload::Criteo(batch);
    const size_t steps = step.steps.value_or(std::max<size_t>(
        std::min(kUsualDrawsPerTable, options.rows) / batch, 1));
    std::cout << absl::StrFormat(
        "The step: %s in %s, dim %d, %s; ms a step, over %s\n",
        CountOf(batch, step.uniform ? "uniform key" : "Zipf key"),
        step.uniform ? "one table of " + WithCommas(options.rows)
                     : absl::StrCat("each of ", workload.tables(), " tables"),
        step.dim, step.adam ? "Adam" : "Adagrad", CountOf(steps, "step"));
    bool finished = false;
    InScratchFolder(options.directory, [&](const std::string& folder) {
      finished = RunInChild([&] { Race(workload, steps, options, folder); });
    });
    if (!finished) Fail("the step did not finish");
  }
}

}  // namespace sherwood::bench
