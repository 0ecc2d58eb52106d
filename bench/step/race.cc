#include "bench/step/race.h"

#include <csignal>
#include <thread>

#include "absl/container/flat_hash_set.h"
#include "bench/cpu_time.h"
#include "os/resident_bytes.h"

namespace sherwood::bench {
namespace {

// The reference follows about this many of a run's draws.
constexpr size_t kCheckedDraws = 2 << 20;

// A contender that is in this process has no server.
void SignalServer(const StepContender& contender, int signal) {
  if (contender.server != nullptr) kill(contender.server->pid(), signal);
}

double ServerCpuSeconds(const StepContender& contender) {
  return contender.server != nullptr ? CpuSecondsOf(contender.server->pid())
                                     : 0;
}

}  // namespace

StepRace::StepRace(const StepWorkload& workload, const StepModel& model,
                   size_t steps, std::span<const StepContender> contenders)
    : workload_(workload),
      start_(workload),
      reference_(model, workload.batch(),
                 steps * workload.keys_per_step() / kCheckedDraws + 1),
      contenders_(contenders),
      totals_(contenders.size()) {
  for (size_t caller = 0; caller < kCallsInFlight; ++caller) {
    gradients_[caller] = workload_.DrawGradients(model.dim);
    rows_[caller].resize(gradients_[caller].size());
  }
  start_ = workload_;
  for (const StepContender& each : contenders_) SignalServer(each, SIGSTOP);
}

// Step i of a turn belongs to caller i % kCallsInFlight.
void StepRace::TakeTurn(size_t steps) {
  turn_.resize(steps);
  for (size_t i = 0; i < steps; ++i) {
    const std::vector<Key>& keys = turn_[i] = workload_.DrawKeys();
    const size_t caller = i % kCallsInFlight;
    reference_.TakeStep(turns_, caller, keys, gradients_[caller]);
    distinct_keys_ += absl::flat_hash_set<Key>(keys.begin(), keys.end()).size();
  }
  for (size_t i = 0; steps > 0 && i < contenders_.size(); ++i) {
    const size_t next = (turns_ + i) % contenders_.size();
    Run(contenders_[next], totals_[next]);
  }
  ++turns_;
}

size_t StepRace::Check() const {
  size_t checked = 0;
  for (const StepContender& each : contenders_) {
    SignalServer(each, SIGCONT);
    const absl::StatusOr<size_t> rows = reference_.Check(*each.callers[0]);
    if (!rows.ok())
      Fail(absl::StrCat(each.name, ": ", rows.status().message()));
    checked = *rows;
  }
  return checked;
}

std::vector<StepRace::Totals> StepRace::TakeTotals() {
  return std::exchange(totals_, std::vector<Totals>(totals_.size()));
}

void StepRace::Run(const StepContender& contender, Totals& totals) {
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
  totals.server_cpu -= ServerCpuSeconds(contender);
  totals.client_cpu -= CpuSecondsOf(getpid());
  SignalServer(contender, SIGCONT);
  const auto start = SteadyClock::now();
  {
    std::jthread threads[kCallsInFlight];
    for (size_t caller = 0; caller < kCallsInFlight; ++caller)
      threads[caller] = std::jthread(take_steps, caller);
  }
  totals.elapsed += SecondsSince(start);
  SignalServer(contender, SIGSTOP);
  totals.client_cpu += CpuSecondsOf(getpid());
  totals.server_cpu += ServerCpuSeconds(contender);
  totals.longest_step =
      std::max(totals.longest_step, std::ranges::max(longest));
  if (contender.server != nullptr)
    totals.resident_bytes = ResidentBytes(contender.server->pid());
}

}  // namespace sherwood::bench
