#pragma once

#include <memory>
#include <span>

#include "bench/step/baseline_wire.h"

namespace sherwood::bench {

// One of the baseline server's tables. A call's keys must be distinct.
class BaselineTable {
 public:
  static std::unique_ptr<BaselineTable> Make(const StepModel& model);
  virtual ~BaselineTable() = default;

  // A pull makes the rows that are missing, so that the push finds them warm.
  virtual void Pull(std::span<const Key> keys, uint8_t* rows) = 0;
  virtual void Push(std::span<const Key> keys, SliceReader& gradients) = 0;
};

}  // namespace sherwood::bench
