#pragma once

#include <thread>

#include "core/clock.h"
#include "server/memory/memory_plan.h"

namespace sherwood {

// A thread that measures the process and the machine, and allows rows what that
// leaves. So memory that no budget counts cannot take the server past its limit
// unnoticed.
class MemoryWatch {
 public:
  MemoryWatch(MemoryPlan plan, RowMemory& rows);

 private:
  void Look();
  size_t OtherBytes() const;

  const MemoryPlan plan_;
  RowMemory& rows_;
  SteadyClock::time_point next_trim_;
  SteadyClock::time_point next_warning_;
  std::jthread thread_;
};

}  // namespace sherwood
