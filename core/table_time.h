#pragma once

#include <cstdint>

namespace sherwood {

// What is stored of a table's clock.
struct TableTime {
  bool operator==(const TableTime&) const = default;

  uint64_t ticks = 0;
  uint64_t event_us = 0;  // The event time that goes with them, if any has.
};

}  // namespace sherwood
