#include "cli/inspect/inspector.h"

#include <functional>
#include <numeric>

#include "cli/inspect/rows.h"
#include "cli/inspect/singular_values.h"

namespace sherwood::inspect {
namespace {

// Returns how few of the values hold this share of the sum of their squares.
size_t FewestWith(double share, std::vector<double> values) {
  std::ranges::sort(values, std::greater());
  double sum = 0;
  for (double& value : values) value = sum += value * value;
  if (sum == 0) return 0;
  return std::ranges::lower_bound(values, share * sum) - values.begin() + 1;
}

// Returns the exponential of the entropy of the values, once they add up to 1.
double EffectiveRank(const std::vector<double>& values) {
  const double sum = std::reduce(values.begin(), values.end());
  if (sum == 0) return 0;
  double entropy = 0;
  for (const double value : values) {
    if (value > 0) entropy -= value / sum * std::log(value / sum);
  }
  return std::exp(entropy);
}

}  // namespace

Inspector::Inspector(const TableConfig& config, size_t hottest)
    : format_(config),
      hottest_(hottest),
      drawn_(MostRowsForSingularValues(config.dim)),
      initial_(config.dim) {}

void Inspector::AddToSample(const Row& row) {
  ++sampled_rows_;
  const double norm = NormOf(row.weights);
  counts_.Add(row.count);
  ages_.Add(row.age_seconds);
  CountDeaths(row, norm);
  if (!std::isfinite(norm)) return;
  norms_.Add(norm);
  // The key is mixed twice, since the first round picks its slot.
  const uint64_t draw = Mix64(~Mix64(row.key));
  if (drawn_.Wants({draw}))
    drawn_.Add({draw, {row.weights.begin(), row.weights.end()}});
}

void Inspector::AddToHottest(const Row& row) {
  HotRow hot = {row.key, row.count, row.age_seconds};
  if (row.count == 0 || !hottest_.Wants(hot)) return;
  hot.norm = NormOf(row.weights);
  hottest_.Add(hot);
}

void Inspector::CountDeaths(const Row& row, double norm) {
  format_.GetInitialWeights(row.key, initial_.data());
  std::array<bool, kDeaths> is = {};
  is[kNeverPushed] = row.count == 0;
  is[kInitial] = std::ranges::equal(row.weights, initial_);
  is[kZero] = norm == 0;
  is[kNotFinite] = !std::isfinite(norm);
  is[kAnyDeath] = std::ranges::any_of(is, std::identity());
  for (size_t death = 0; death < kDeaths; ++death)
    dead_[death] += is[death] ? 1 : 0;
}

Spectrum Inspector::TakeSpectrum() {
  std::vector<float> matrix;
  std::vector<double> norms;
  for (const Drawn& row : drawn_.Take()) {
    matrix.insert(matrix.end(), row.weights.begin(), row.weights.end());
    norms.push_back(NormOf(row.weights));
  }
  const std::vector<double> values = SingularValues(matrix, format_.dim());
  return {norms.size(),
          values,
          EffectiveRank(values),
          FewestWith(0.9, values),
          FewestWith(0.99, values),
          FewestWith(0.9, norms)};
}

void Inspector::Finish(Report& report) {
  // A live table may have grown since it was counted.
  if (!report.is_sample) report.rows = sampled_rows_;
  const double scale =
      static_cast<double>(report.rows) /
      static_cast<double>(std::max<uint64_t>(sampled_rows_, 1));
  report.sampled_rows = sampled_rows_;
  report.counts = counts_.ToSpread(scale);
  report.ages = ages_.ToSpread(scale);
  report.norms = norms_.ToSpread(scale);
  for (size_t death = 0; death < kDeaths; ++death)
    report.dead[death] =
        std::llround(static_cast<double>(dead_[death]) * scale);
  report.hottest = hottest_.Take();
  report.spectrum = TakeSpectrum();
  report.spectrum_is_of_sample =
      report.is_sample ||
      report.spectrum.rows + dead_[kNotFinite] < report.rows;
}

}  // namespace sherwood::inspect
