// What an inspection has found. docs/inspect.md defines each figure.

#pragma once

#include <array>
#include <string>
#include <tuple>
#include <vector>

#include "cli/inspect/spread.h"
#include "sherwood/key.h"
#include "sherwood/table_config.h"

namespace sherwood::inspect {

struct HotRow {
  // The hotter comes first, as a scan on the servers has it.
  bool operator<(const HotRow& other) const {
    return std::tie(other.count, age_seconds, key) <
           std::tie(count, other.age_seconds, other.key);
  }

  Key key;
  uint32_t count;
  float age_seconds;
  double norm;
};

// The ways in which a row can be dead. It may be so in several.
enum Death : uint8_t { kNeverPushed, kInitial, kZero, kNotFinite, kAnyDeath };
inline constexpr size_t kDeaths = kAnyDeath + 1;

struct Spectrum {
  uint64_t rows = 0;           // Of the matrix.
  std::vector<double> values;  // Largest first.
  double effective_rank = 0;
  // How few directions, or rows, hold that much of the sum of squares.
  size_t directions_90 = 0;
  size_t directions_99 = 0;
  size_t rows_90 = 0;
};

struct Report {
  double ShareOf(uint64_t part) const {
    return static_cast<double>(part) /
           static_cast<double>(std::max<uint64_t>(rows, 1));
  }

  TableConfig config;
  std::string checkpoint;  // The checkpoint's location, or empty.
  uint64_t rows = 0;
  uint64_t waiting_keys = 0;
  uint64_t bytes = 0;

  uint64_t sampled_rows = 0;
  // Whether the spreads and the dead rows are scaled up from a sample.
  bool is_sample = false;
  bool hottest_are_of_sample = false;
  bool spectrum_is_of_sample = false;

  Spread counts, ages, norms;
  std::vector<HotRow> hottest;
  std::array<uint64_t, kDeaths> dead = {};
  Spectrum spectrum;
};

// These render a report as text and as a web page. `has_blocks` draws with
// Unicode's blocks, not ASCII.
std::string TextOf(const Report& report, bool has_blocks);
std::string HtmlOf(const Report& report);

}  // namespace sherwood::inspect
