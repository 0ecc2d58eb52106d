// How one number is spread over a table's rows.

#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace sherwood::inspect {

// What a number measures, which decides its bins and how it is printed.
enum class Unit : uint8_t { kCount, kSeconds, kLength };

struct Quantile {
  const char* name;
  uint32_t percent;
};
inline constexpr std::array<Quantile, 6> kQuantiles = {{{"min", 0},
                                                        {"p10", 10},
                                                        {"median", 50},
                                                        {"p90", 90},
                                                        {"p99", 99},
                                                        {"max", 100}}};

struct Spread {
  // A bin has the values from `low` up to, but not including, `high`.
  struct Bin {
    double low;
    double high;
    uint64_t rows = 0;
    double share = 0;
  };

  bool empty() const { return bins.empty(); }

  Unit unit = Unit::kCount;
  // Each quantile is the least value that its share of the rows do not exceed.
  std::array<float, kQuantiles.size()> quantiles = {};
  std::vector<Bin> bins;  // The first and the last have rows.
};

// Counts values that are finite and not negative, in bounded memory. It is
// exact up to 262,144 different values, and then rounds them down by under
// 0.2%.
class Tally {
 public:
  explicit Tally(Unit unit) : unit_(unit) {}

  void Add(double value);
  // Each value stands for `scale` rows.
  Spread ToSpread(double scale = 1) const;

 private:
  const Unit unit_;
  uint32_t kept_bits_ = UINT32_MAX;
  absl::flat_hash_map<uint32_t, uint64_t> rows_;  // By the bits of a float.
  uint64_t total_ = 0;
  float max_ = 0;
};

}  // namespace sherwood::inspect
