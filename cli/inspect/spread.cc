#include "cli/inspect/spread.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <utility>

#include "core/limits.h"

namespace sherwood::inspect {
namespace {

using Edges = std::vector<double>;

constexpr size_t kMostValues = 1 << 18;
constexpr double kMostBins = 14;

// The last bin has only the counts that have stopped at their limit.
Edges CountEdges() {
  Edges edges = {0};
  for (uint32_t edge = 1; edge < kMaxCount; edge *= 2) edges.push_back(edge);
  edges.insert(edges.end(), {kMaxCount, kMaxCount + 1});
  return edges;
}

Edges AgeEdges() {
  Edges edges = {0, 1, 3, 10, 30};
  for (const int minutes : {1, 3, 10, 30, 60, 180, 360, 720})
    edges.push_back(minutes * 60);
  for (const int days : {1, 3, 7, 30, 90, 365, 3650})
    edges.push_back(days * 86400);
  return edges;
}

// Steps of 1, 2 or 5 times a power of ten.
Edges EvenEdges(double min, double max) {
  // Three digits must tell the edges apart.
  const double least_step = std::max((max - min) / kMostBins, max / 100);
  const double power = std::pow(10, std::floor(std::log10(least_step)));
  double step = power;
  for (const int factor : {2, 5, 10}) {
    if (step < least_step) step = factor * power;
  }
  Edges edges;
  for (auto i = static_cast<int>(min / step) - 1;
       edges.empty() || edges.back() <= max; ++i)
    edges.push_back(i * step);
  return edges;
}

// Powers of ten, with 2 and 5 times each if there is room, after a bin from 0.
Edges GrowingEdges(double least_positive, double max) {
  const auto last = static_cast<int>(std::floor(std::log10(max)));
  const int first =
      std::max(static_cast<int>(std::floor(std::log10(least_positive))),
               last + 2 - static_cast<int>(kMostBins));
  Edges edges = {0};
  for (int exponent = first; exponent <= last + 1; ++exponent) {
    const double power = std::pow(10, exponent);
    edges.push_back(power);
    if (last - first < 5) edges.insert(edges.end(), {2 * power, 5 * power});
  }
  return edges;
}

Edges LengthEdges(double min, double least_positive, double max) {
  if (max == 0) return {0, 1};
  return max < 30 * least_positive ? EvenEdges(min, max)
                                   : GrowingEdges(least_positive, max);
}

}  // namespace

void Tally::Add(double value) {
  const auto narrow = static_cast<float>(std::min<double>(value, FLT_MAX));
  max_ = std::max(max_, narrow);
  ++total_;
  ++rows_[std::bit_cast<uint32_t>(narrow) & kept_bits_];
  while (rows_.size() > kMostValues) {
    kept_bits_ <<= 2;
    for (const auto& [bits, rows] : std::exchange(rows_, {}))
      rows_[bits & kept_bits_] += rows;
  }
}

Spread Tally::ToSpread(double scale) const {
  Spread spread = {unit_};
  if (total_ == 0) return spread;
  std::vector<std::pair<float, uint64_t>> values;
  values.reserve(rows_.size());
  for (const auto& [bits, rows] : rows_)
    values.emplace_back(std::bit_cast<float>(bits), rows);
  std::ranges::sort(values);
  values.back().first = max_;

  const float min = values[0].first;
  const float least_positive =
      values[min == 0 && values.size() > 1 ? 1 : 0].first;
  const Edges edges = unit_ == Unit::kCount ? CountEdges()
                      : unit_ == Unit::kSeconds
                          ? AgeEdges()
                          : LengthEdges(min, least_positive, max_);
  auto edge = std::ranges::upper_bound(edges, double{min}) - 1;
  size_t quantile = 0;
  uint64_t so_far = 0;
  for (const auto& [value, rows] : values) {
    for (; *edge <= value; ++edge) spread.bins.push_back({edge[0], edge[1]});
    spread.bins.back().rows += rows;
    so_far += rows;
    while (quantile < kQuantiles.size() &&
           so_far * 100 >= total_ * kQuantiles[quantile].percent)
      spread.quantiles[quantile++] = value;
  }
  for (Spread::Bin& bin : spread.bins) {
    bin.share = static_cast<double>(bin.rows) / static_cast<double>(total_);
    bin.rows = std::llround(static_cast<double>(bin.rows) * scale);
  }
  return spread;
}

}  // namespace sherwood::inspect
