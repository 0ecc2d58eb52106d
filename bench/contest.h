#pragma once

#include <span>
#include <string>
#include <vector>

#include "bench/load.h"

namespace sherwood::bench {

// A server under a load, and what was measured of it.
struct Contender {
  struct Figures {
    std::vector<double> rates;    // Of each turn.
    std::vector<double> seconds;  // Of each call.
  };

  // Its name, its rates in millions, and its latencies.
  static std::vector<std::string> Headings();
  std::vector<std::string> Cells() const;

  std::string name;
  Load* load;
  Callers callers;
  bool trains = true;
  double insert_rate = 0;  // 0 until it has its rows.
  Figures pulls, pushes;
};

// Fills their tables, and has them pull and push. All of it is in short turns,
// so that a machine whose speed drifts treats them alike.
void Compete(std::span<Contender> contenders, const Options& options);

}  // namespace sherwood::bench
