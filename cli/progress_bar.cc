#include "cli/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"
#include "cli/text_table.h"

namespace sherwood {
namespace {

constexpr int kBarWidth = 20;
constexpr std::chrono::milliseconds kRedrawInterval(100);

// Draws with wrapping off, or a narrow terminal would scroll at each drawing.
void Redraw(const std::string& line) {
  std::cerr << "\r\033[K\033[?7l" + line + "\033[?7h";
}

}  // namespace

ProgressBar::ProgressBar(std::string label)
    : label_(std::move(label)), visible_(isatty(STDERR_FILENO) == 1) {
  Update(0, 0);
}

ProgressBar::~ProgressBar() {
  if (visible_) Redraw("");
}

void ProgressBar::Update(uint64_t done, uint64_t total) {
  if (!visible_) return;
  const SteadyClock::time_point now = SteadyClock::now();
  if (now < next_drawing_) return;
  next_drawing_ = now + kRedrawInterval;
  Redraw(ProgressLine(label_, done, total, now - start_));
}

std::string ProgressLine(const std::string& label, uint64_t done,
                         uint64_t total,
                         std::chrono::duration<double> elapsed) {
  const double share = total == 0 ? 0
                                  : static_cast<double>(std::min(done, total)) /
                                        static_cast<double>(total);
  const std::string bar(static_cast<size_t>(share * kBarWidth), '#');
  std::string line = absl::StrFormat("%s [%-*s] %3d%%", label, kBarWidth, bar,
                                     static_cast<int>(share * 100));
  // An estimate from the first moments would be noise.
  if (share > 0 && share < 1 && elapsed >= std::chrono::seconds(1)) {
    const double left_s = elapsed.count() * (1 - share) / share;
    line += "  " + HumanSeconds(std::llround(left_s)) + " left";
  }
  return line;
}

}  // namespace sherwood
