// Scores and a progress bar, for the examples.

#pragma once

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

namespace example {

struct Prediction {
  float log_odds;
  bool clicked;
};

inline double LogLoss(const std::vector<Prediction>& predictions) {
  double sum = 0;
  for (const auto& [log_odds, clicked] : predictions)
    sum += std::log1p(std::exp(clicked ? -double{log_odds} : log_odds));
  return sum / static_cast<double>(predictions.size());
}

// The chance that a click is ranked above a non-click. A tie counts half.
inline double Auc(std::vector<Prediction> predictions) {
  std::ranges::sort(predictions, {}, &Prediction::log_odds);
  double clicks = 0, others = 0, wins = 0;
  for (auto first = predictions.begin(); first != predictions.end();) {
    const auto end = std::ranges::upper_bound(
        first, predictions.end(), first->log_odds, {}, &Prediction::log_odds);
    const auto tied_clicks = static_cast<double>(
        std::ranges::count(first, end, true, &Prediction::clicked));
    const double tied_others = static_cast<double>(end - first) - tied_clicks;
    wins += tied_clicks * (others + tied_others / 2);
    clicks += tied_clicks;
    others += tied_others;
    first = end;
  }
  return wins / (clicks * others);
}

// Redraws in place on a terminal. Elsewhere it prints only the full bar.
inline void ShowProgress(size_t done, size_t total) {
  constexpr size_t kWidth = 40;
  const bool terminal = isatty(STDERR_FILENO) != 0;
  if (done < total &&
      (!terminal || done * 100 / total == (done - 1) * 100 / total))
    return;
  std::fprintf(stderr, "%straining [%-*s] %3zu%%%s", terminal ? "\r" : "",
               static_cast<int>(kWidth),
               std::string(done * kWidth / total, '#').c_str(),
               done * 100 / total, done == total ? "\n" : "");
}

}  // namespace example
