#pragma once

#include <atomic>
#include <cstdint>

namespace sherwood {

// What has been done to a table since this process first had it. A replay
// counts for nothing, and a restore only for the rows that it had no room for.
struct TableCounters {
  std::atomic<uint64_t> pulled_keys = 0;
  std::atomic<uint64_t> pull_hits = 0;  // Of those, the keys that had a row.
  std::atomic<uint64_t> pushed_keys = 0;
  std::atomic<uint64_t> overflowed = 0;
  std::atomic<uint64_t> turned_away = 0;
};

}  // namespace sherwood
