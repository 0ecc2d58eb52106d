// Races the contenders on the training step, in turns.

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "absl/container/flat_hash_set.h"
#include "bench/benchmarks.h"
#include "bench/cpu_time.h"
#include "bench/scratch_folder.h"
#include "bench/step/contenders.h"
#include "bench/step/reference.h"
#include "cli/text_table.h"
#include "core/resident_bytes.h"

namespace sherwood::bench {
namespace {

// Without --steps, each table draws this many keys: 1,000 batches of 4,096.
constexpr size_t kUsualDrawsPerTable = 4'096'000;
constexpr size_t kStepTurnsPerRound = 5;
// A turn's keys are drawn beforehand, so a long run has more turns.
constexpr size_t kMostKeysPerTurn = 16 << 20;
// The reference follows about this many of a run's draws.
constexpr size_t kCheckedDraws = 2 << 20;

class StepRace {
 public:
  StepRace(const StepWorkload& workload, size_t steps, const Options& options,
           const std::string& folder)
      : workload_(workload),
        model_{workload.tables(), options.step.dim, options.step.adam},
        steps_(steps),
        draws_(steps * workload.keys_per_step()),
        turns_(std::max(options.rounds * kStepTurnsPerRound,
                        draws_ / kMostKeysPerTurn)),
        reference_(model_, workload.batch(), draws_ / kCheckedDraws + 1),
        contenders_(StartContenders(model_, cores_, folder)),
        totals_(contenders_.size()) {
    for (size_t caller = 0; caller < kCallsInFlight; ++caller) {
      gradients_[caller] = workload_.DrawGradients(model_.dim);
      rows_[caller].resize(gradients_[caller].size());
    }
  }

  void Run() {
    // A server is stopped between its turns. Its background work, such as a
    // snapshot, then delays its own steps and nobody else's.
    for (const StepContender& each : contenders_)
      kill(each.server->pid(), SIGSTOP);
    for (size_t turn = 0; turn < turns_; ++turn) {
      DrawTurn(turn);
      for (size_t i = 0; i < contenders_.size(); ++i) {
        const size_t next = (turn + i) % contenders_.size();
        TakeTurn(contenders_[next], totals_[next]);
      }
    }
    for (const StepContender& each : contenders_)
      kill(each.server->pid(), SIGCONT);

    size_t checked = 0;
    for (const StepContender& each : contenders_) {
      const absl::StatusOr<size_t> rows = reference_.Check(*each.callers[0]);
      if (!rows.ok())
        Fail(absl::StrCat(each.name, ": ", rows.status().message()));
      checked = *rows;
    }
    Print(checked);
  }

 private:
  // Times are in seconds.
  struct Totals {
    double elapsed = 0;
    double server_cpu = 0;
    double client_cpu = 0;
    double longest_step = 0;
    size_t resident_bytes = 0;
  };

  // Step i of a turn belongs to caller i % kCallsInFlight.
  void DrawTurn(size_t turn) {
    turn_.resize(steps_ * (turn + 1) / turns_ - steps_ * turn / turns_);
    for (size_t i = 0; i < turn_.size(); ++i) {
      const std::vector<Key>& keys = turn_[i] = workload_.DrawKeys();
      const size_t caller = i % kCallsInFlight;
      reference_.TakeStep(turn, caller, keys, gradients_[caller]);
      distinct_keys_ +=
          absl::flat_hash_set<Key>(keys.begin(), keys.end()).size();
    }
  }

  void TakeTurn(const StepContender& contender, Totals& totals) {
    if (turn_.empty()) return;
    double longest[kCallsInFlight] = {};
    const auto take_steps = [&](size_t caller) {
      Store& store = *contender.callers[caller];
      for (size_t i = caller; i < turn_.size(); i += kCallsInFlight) {
        const auto start = SteadyClock::now();
        store.Pull(turn_[i], rows_[caller]);
        store.Push(turn_[i], gradients_[caller]);
        longest[caller] = std::max(longest[caller], SecondsSince(start));
      }
    };
    const pid_t server = contender.server->pid();
    totals.server_cpu -= CpuSecondsOf(server);
    totals.client_cpu -= CpuSecondsOf(getpid());
    kill(server, SIGCONT);
    const auto start = SteadyClock::now();
    {
      std::jthread threads[kCallsInFlight];
      for (size_t caller = 0; caller < kCallsInFlight; ++caller)
        threads[caller] = std::jthread(take_steps, caller);
    }
    totals.elapsed += SecondsSince(start);
    kill(server, SIGSTOP);
    totals.client_cpu += CpuSecondsOf(getpid());
    totals.server_cpu += CpuSecondsOf(server);
    totals.longest_step =
        std::max(totals.longest_step, std::ranges::max(longest));
    totals.resident_bytes = ResidentBytes(server);
  }

  void Print(size_t checked_rows) const {
    const auto a_step = [&](double seconds) {
      return absl::StrFormat("%.2f",
                             seconds * 1e3 / static_cast<double>(steps_));
    };
    const double a_key = 1e9 / static_cast<double>(distinct_keys_);
    TextTable table({"", "ELAPSED", "SERVER CPU", "CLIENT CPU", "LONGEST STEP",
                     "SERVER MIB", "SPEED", "NS A KEY: SERVER, CLIENT"});
    for (size_t i = 0; const Totals& own : totals_) {
      table.Add({contenders_[i++].name, a_step(own.elapsed),
                 a_step(own.server_cpu), a_step(own.client_cpu),
                 absl::StrFormat("%.1f", own.longest_step * 1e3),
                 WithCommas(own.resident_bytes >> 20),
                 absl::StrFormat("%.2fx", totals_[0].elapsed / own.elapsed),
                 absl::StrFormat("%.0f, %.0f", own.server_cpu * a_key,
                                 own.client_cpu * a_key)});
    }
    std::cout << table.ToString() << "A step has "
              << CountOf(distinct_keys_ / steps_, "distinct key")
              << ", and the last column is for each of those.\n"
              << "Every contender matched the reference on "
              << CountOf(checked_rows, "row") << ".\n\n";
  }

  StepWorkload workload_;
  const StepModel model_;
  const size_t steps_;
  const size_t draws_;
  const size_t turns_;
  StepReference reference_;
  const Cores cores_;
  const std::vector<StepContender> contenders_;
  std::vector<Totals> totals_;
  std::vector<float> gradients_[kCallsInFlight];
  std::vector<float> rows_[kCallsInFlight];
  std::vector<std::vector<Key>> turn_;  // Each step's keys.
  size_t distinct_keys_ = 0;
};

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
      finished =
          RunInChild([&] { StepRace(workload, steps, options, folder).Run(); });
    });
    if (!finished) Fail("the step did not finish");
  }
}

}  // namespace sherwood::bench
