#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace sherwood {

// Why a row or a waiting key was evicted.
enum class Cause : uint8_t { kTtl, kMaxRows, kMemory, kShrink, kDisk };
inline constexpr std::array kCauseNames = {"ttl", "max_rows", "memory",
                                           "shrink", "disk"};

// What has been done to a table since this process first had it. A replay
// counts for nothing, and a restore only for the rows that it had no room for.
struct TableCounters {
  std::atomic<uint64_t> changes = 0;  // Writes, and rounds of eviction.
  std::atomic<uint64_t> pulled_keys = 0;
  std::atomic<uint64_t> pull_hits = 0;  // Pulled keys that had a row.
  // The pull hits whose rows were cold.
  std::atomic<uint64_t> cold_hits = 0;
  std::atomic<uint64_t> pushed_keys = 0;
  // Pushed keys that an admission rule gave a row, and that it did not.
  std::atomic<uint64_t> admitted = 0;
  std::atomic<uint64_t> deferred = 0;
  std::atomic<uint64_t> overflowed = 0;
  std::atomic<uint64_t> turned_away = 0;
  // By key state, then cause.
  std::array<std::array<std::atomic<uint64_t>, kCauseNames.size()>, 2> evicted =
      {};
};

}  // namespace sherwood
