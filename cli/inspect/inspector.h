#pragma once

#include <span>
#include <vector>

#include "cli/inspect/leaders.h"
#include "cli/inspect/report.h"
#include "storage/table/row_format.h"

namespace sherwood::inspect {

// Sums up the rows that it is shown, in bounded memory.
class Inspector {
 public:
  struct Row {
    Key key;
    uint32_t count;
    float age_seconds;
    std::span<const float> weights;
  };

  Inspector(const TableConfig& config, size_t hottest);

  // A row is shown to one of these or to both, and once to each.
  void AddToSample(const Row& row);
  void AddToHottest(const Row& row);

  uint64_t sampled_rows() const { return sampled_rows_; }

  // Completes a report whose `rows` and `is_sample` are already set.
  void Finish(Report& report);

 private:
  // The rows with the lowest draws make the matrix of the spectrum.
  struct Drawn {
    bool operator<(const Drawn& other) const { return draw < other.draw; }

    uint64_t draw;
    std::vector<float> weights;
  };

  void CountDeaths(const Row& row, double norm);
  Spectrum TakeSpectrum();

  const RowFormat format_;
  uint64_t sampled_rows_ = 0;
  Tally counts_{Unit::kCount}, ages_{Unit::kSeconds}, norms_{Unit::kLength};
  std::array<uint64_t, kDeaths> dead_ = {};
  Leaders<HotRow> hottest_;
  Leaders<Drawn> drawn_;
  std::vector<float> initial_;
};

}  // namespace sherwood::inspect
