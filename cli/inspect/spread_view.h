// Drawing in a terminal.

#pragma once

#include <string>

#include "cli/inspect/spread.h"

namespace sherwood::inspect {

// Whether the standard output is a terminal that takes UTF-8.
bool OutputHasBlocks();

std::string Indented(const std::string& lines);

// A bar of up to 40 columns. It is empty only for a share of 0.
std::string BarOf(double share, bool has_blocks);

// Renders the quantiles, and then a histogram.
std::string TextOf(const Spread& spread, bool has_blocks);

}  // namespace sherwood::inspect
