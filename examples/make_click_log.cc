// Prints a synthetic click log in Criteo's format, the same on every run. Each
// value has a hidden effect on the odds of a click, for a model to find.

#include <cmath>
#include <cstdio>
#include <random>
#include <string>

#include "absl/strings/str_format.h"
#include "examples/click_log.h"

int main() {
  constexpr int kRows = 100'000;
  std::mt19937_64 random(1);
  const auto fraction = [](uint64_t bits) {
    return static_cast<double>(bits >> 11) * 0x1p-53;
  };
  for (int row = 0; row < kRows; ++row) {
    std::string cells;
    double log_odds = -1.5;
    for (size_t feature = 0; feature < example::kFeatures; ++feature) {
      // Columns have from tens to millions of values, and few of them are
      // common.
      const bool integer = feature < example::kIntegerColumns;
      const double range = integer ? 20 : std::pow(10, 1 + feature % 6);
      const auto value = static_cast<uint64_t>(
          std::pow(range, std::pow(fraction(random()), 2)));
      const sherwood::Key hash =
          sherwood::KeyOf(absl::StrFormat("%d %d", feature, value));
      cells += '\t';
      if (random() % 20 == 0) continue;
      cells += integer ? std::to_string(value)
                       : absl::StrFormat("%08x", static_cast<uint32_t>(hash));
      log_odds += 0.8 * (fraction(hash) - 0.5);
    }
    std::printf("%d%s\n", fraction(random()) < 1 / (1 + std::exp(-log_odds)),
                cells.c_str());
  }
}
