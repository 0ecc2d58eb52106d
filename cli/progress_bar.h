#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "base/clock.h"

namespace sherwood {

// A line on standard error that is redrawn as work goes on, and erased with
// this object. It is silent unless that is a terminal. For one thread.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar();

  // The amounts may be in any unit. The total may change, or be 0 while it is
  // not known. Calls are cheap, since few of them draw.
  void Update(uint64_t done, uint64_t total);

 private:
  const std::string label_;
  const bool visible_;
  const SteadyClock::time_point start_ = SteadyClock::now();
  SteadyClock::time_point next_drawing_ = start_;
};

// Returns a line such as "Loading [#####               ]  25%  1m 30s left".
std::string ProgressLine(const std::string& label, uint64_t done,
                         uint64_t total, std::chrono::duration<double> elapsed);

// Runs long work under a progress bar, which is gone when it returns.
template <typename Work>
auto WithBar(const char* label, Work work) {
  ProgressBar bar(label);
  return work(std::bind_front(&ProgressBar::Update, &bar));
}

}  // namespace sherwood
