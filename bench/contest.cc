#include "bench/contest.h"

namespace sherwood::bench {
namespace {

constexpr int kContestTurnsPerRound = 4;

void InsertInTurns(std::span<Contender> contenders) {
  constexpr size_t kMostTurns = 20;
  const size_t turns =
      std::clamp<size_t>(contenders[0].load->rows() / 500'000, 1, kMostTurns);
  std::vector<double> seconds(contenders.size());
  for (size_t turn = 0; turn < turns; ++turn) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      if (contenders[i].insert_rate > 0) continue;
      const auto start = SteadyClock::now();
      contenders[i].load->Insert(contenders[i].callers, turn, turns);
      seconds[i] += SecondsSince(start);
    }
  }
  for (size_t i = 0; i < contenders.size(); ++i) {
    if (seconds[i] > 0)
      contenders[i].insert_rate =
          static_cast<double>(contenders[i].load->rows()) / seconds[i];
  }
}

}  // namespace

std::vector<std::string> Contender::Headings() {
  return {"", "INSERT", "PULL", "PUSH", "PULL: P50, P99", "PUSH: P50, P99"};
}

std::vector<std::string> Contender::Cells() const {
  const auto rate = [](const Figures& of) {
    return of.rates.empty() ? "-" : Millions(Median(of.rates));
  };
  const auto latency = [](const Figures& of) {
    return of.seconds.empty()
               ? "-"
               : absl::StrFormat("%.3g, %.3g ms", Median(of.seconds) * 1e3,
                                 Percentile(of.seconds, 99) * 1e3);
  };
  return {name,         Millions(insert_rate), rate(pulls),
          rate(pushes), latency(pulls),        latency(pushes)};
}

void Compete(std::span<Contender> contenders, const Options& options) {
  InsertInTurns(contenders);
  for (Contender& each : contenders) each.pulls = each.pushes = {};
  const double seconds = TurnSeconds(options);
  for (int turn = 0; turn < options.rounds * kContestTurnsPerRound; ++turn) {
    for (Contender& each : contenders)
      each.pulls.rates.push_back(
          each.load->TimePulls(each.callers, For(seconds), each.pulls.seconds));
    for (Contender& each : contenders) {
      if (each.trains)
        each.pushes.rates.push_back(each.load->TimePushes(
            each.callers, For(seconds), each.pushes.seconds));
    }
  }
}

}  // namespace sherwood::bench
