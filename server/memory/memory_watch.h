#pragma once

#include <functional>
#include <string>
#include <thread>

#include "base/clock.h"
#include "server/memory/memory_plan.h"

namespace sherwood {

// A thread that measures the process and the machine, and allows rows what that
// leaves. So memory that no budget counts cannot take the server past its limit
// unnoticed. Rows that have no policy cannot be evicted, so near the limit
// calls get less memory.
class MemoryWatch {
 public:
  // `when_full` tells the log what the server does about full memory.
  // `set_crowded` hears, at each look, whether calls should take less of it.
  MemoryWatch(MemoryPlan plan, RowMemory& rows, std::string when_full,
              std::function<void(bool)> set_crowded);

 private:
  void Look();
  size_t OtherBytes() const;

  const MemoryPlan plan_;
  RowMemory& rows_;
  const std::string when_full_;
  const std::function<void(bool)> set_crowded_;
  SteadyClock::time_point next_trim_;
  SteadyClock::time_point next_warning_;
  std::jthread thread_;
};

}  // namespace sherwood
