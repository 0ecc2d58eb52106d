#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

namespace sherwood::bench {

// Draws rank r of [0, size) with a chance proportional to (r + 1)^-exponent.
class Zipf {
 public:
  Zipf(size_t size, double exponent) : cumulative_(size) {
    double sum = 0;
    for (size_t rank = 0; rank < size; ++rank) {
      cumulative_[rank] = sum +=
          std::pow(static_cast<double>(rank + 1), -exponent);
    }
  }

  uint64_t operator()(std::mt19937_64& random) const {
    const double point =
        static_cast<double>(random() >> 11) * 0x1p-53 * cumulative_.back();
    return std::ranges::lower_bound(cumulative_, point) - cumulative_.begin();
  }

 private:
  std::vector<double> cumulative_;
};

}  // namespace sherwood::bench
