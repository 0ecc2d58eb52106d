#include "bench/step/workload.h"

#include <cmath>

#include "bench/store.h"

namespace sherwood::bench {

StepWorkload StepWorkload::Criteo(size_t batch) {
  return {batch,
          {1460,  583,  10131227, 2202608, 305, 24,     12517,   633,   3,
           93145, 5683, 8351593,  3194,    27,  14992,  5461306, 10,    5652,
           2173,  4,    7046547,  18,      15,  286181, 105,     142572},
          /*exponent=*/1.05};
}

StepWorkload StepWorkload::OneUniformTable(size_t batch, size_t rows) {
  return {batch, {rows}, /*exponent=*/0};
}

std::vector<Key> StepWorkload::DrawKeys() {
  // A rank is the whole part of a point from 1 to the cardinality plus 1, whose
  // density is x^-exponent. That point's `power`th power is uniform.
  const double power = 1 - exponent_;
  std::vector<Key> keys;
  keys.reserve(keys_per_step());
  for (size_t table = 0; table < tables(); ++table) {
    const size_t cardinality = cardinalities_[table];
    const double end = std::pow(static_cast<double>(cardinality + 1), power);
    for (size_t i = 0; i < batch_; ++i) {
      const double fraction = static_cast<double>(random_() >> 11) * 0x1p-53;
      const auto rank = static_cast<size_t>(
          std::pow(std::lerp(1.0, end, fraction), 1 / power));
      keys.push_back(KeyAt(std::min(rank, cardinality) * tables() + table));
    }
  }
  return keys;
}

std::vector<float> StepWorkload::DrawGradients(uint32_t dim) {
  std::vector<float> gradients(keys_per_step() * dim);
  for (float& gradient : gradients)
    gradient = (static_cast<float>(random_() % 128) - 63.5F) * 0x1p-13F;
  return gradients;
}

}  // namespace sherwood::bench
