#pragma once

#include <string>
#include <thread>

#include "core/clock.h"
#include "server/memory/memory_plan.h"

namespace sherwood {

// A thread that measures the process and the machine, and allows rows what that
// leaves. So memory that no budget counts cannot take the server past its limit
// unnoticed.
class MemoryWatch {
 public:
  // `when_full` tells the log what the server does about full memory.
  MemoryWatch(MemoryPlan plan, RowMemory& rows, std::string when_full);

 private:
  void Look();
  size_t OtherBytes() const;

  const MemoryPlan plan_;
  RowMemory& rows_;
  const std::string when_full_;
  SteadyClock::time_point next_trim_;
  SteadyClock::time_point next_warning_;
  std::jthread thread_;
};

}  // namespace sherwood
