#include "server/memory/memory_watch.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include "base/pooled_array.h"
#include "base/saturating.h"
#include "base/sleep.h"
#include "os/machine.h"
#include "os/resident_bytes.h"

namespace sherwood {

MemoryWatch::MemoryWatch(MemoryPlan plan, RowMemory& rows,
                         std::string when_full,
                         std::function<void(bool)> set_crowded)
    : plan_(plan),
      rows_(rows),
      when_full_(std::move(when_full)),
      set_crowded_(std::move(set_crowded)) {
  Look();
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (Sleep(stop, std::chrono::milliseconds(100))) Look();
  });
}

void MemoryWatch::Look() {
  const auto now = SteadyClock::now();
  const bool is_crowded =
      OtherBytes() > MemoryPlan::kProgramBytes + plan_.working_bytes() / 2 &&
      ResidentBytes() + plan_.working_bytes() > plan_.limit_bytes;
  // Memory that is only for speed goes before any row does.
  set_crowded_(is_crowded);
  if (is_crowded && now >= next_trim_) {
    FreeIdleArrays();
    malloc_trim(0);
    next_trim_ = now + 20 * (SteadyClock::now() - now);
  }

  // Other processes may stop rows from growing, but cannot make them shrink.
  const size_t margin = std::min<size_t>(plan_.working_bytes(), 256 << 20);
  const size_t free_bytes =
      std::min(FreeMemoryBytes(), plan_.limit_bytes + margin);
  rows_.SetLimits(plan_.ForRows(
      OtherBytes(),
      rows_.footprint_bytes() + SaturatingSub(free_bytes, margin)));

  if (!rows_.is_short() || now < next_warning_) return;
  next_warning_ = now + std::chrono::hours(1);
  spdlog::warn(
      "memory is full, with {} MiB of rows, a --memory-limit of {} MiB and {} "
      "MiB free on the machine: {}",
      rows_.used_bytes() >> 20, plan_.limit_bytes >> 20,
      FreeMemoryBytes() >> 20, when_full_);
}

size_t MemoryWatch::OtherBytes() const {
  const size_t resident = ResidentBytes();
  return SaturatingSub(resident, rows_.footprint_bytes());
}

}  // namespace sherwood
