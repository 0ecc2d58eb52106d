#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "base/mutex.h"
#include "base/saturating.h"
#include "core/limits.h"
#include "core/table_time.h"

namespace sherwood {

inline constexpr uint64_t kTicksPerSecond = 250;

inline float SecondsOf(uint64_t ticks) {
  return static_cast<float>(static_cast<double>(ticks) / kTicksPerSecond);
}

// A time that a push has given for its data.
struct EventTime {
  uint64_t us = 0;    // Since 1970, or 0 for none.
  uint64_t push = 0;  // The same for all the pieces and tries of one push.
};

// Measures how long a table has been written to, so that no pause ages its
// rows. Thread-safe.
class TableClock {
 public:
  // Each write gets a tick of its own, which orders a burst of them, for as
  // long as that puts the clock no further ahead than this.
  static constexpr uint64_t kMostLeadTicks = kTicksPerSecond / 4;

  // When a write takes place.
  struct Stamp {
    TableTime time;
    // How much later its event time is, which has yet to move the clock.
    uint64_t lead_ticks = 0;
  };

  // Advances the clock for a write at `wall_us`.
  Stamp Advance(uint64_t wall_us, EventTime event, uint32_t ttl_seconds) {
    const uint64_t longest_pause_us =
        std::min<uint64_t>(ttl_seconds > 0 ? ttl_seconds : UINT32_MAX, 40) *
        1'000'000 / 4;
    const MutexLock lock(mutex_);
    if (event.us == 0) {
      const uint64_t passed_us = Since(wall_us_, wall_us, longest_pause_us);
      elapsed_us_ += passed_us;
      if (event_us_ != 0) event_us_ += passed_us;
    } else {
      const uint64_t agreed_us = AgreedWith(event);
      elapsed_us_ += Since(event_us_, agreed_us, kLongestJumpUs);
      event_us_ = std::max(event_us_, agreed_us);
    }
    // Writes that race read the time in one order, and come here in another.
    if (wall_us > wall_us_ || wall_us_ - wall_us > kLongestRaceUs)
      wall_us_ = wall_us;
    const uint64_t due = elapsed_us_ / kTickUs;
    ticks_ = std::clamp(ticks_ + 1, due, due + kMostLeadTicks);
    return {{ticks_, event_us_},
            Since(event_us_, event.us, kLongestJumpUs) / kTickUs};
  }

  // Sets the clock for a load, whose rows were written by another clock.
  void Set(TableTime time) {
    const MutexLock lock(mutex_);
    ticks_ = time.ticks;
    elapsed_us_ = time.ticks * kTickUs;
    event_us_ = time.event_us;
    wall_us_ = 0;
    recent_ = {};
  }

  // Follows a write that another server has stamped, without accumulating that
  // server's lead.
  void CatchUp(TableTime time, uint64_t wall_us) {
    const MutexLock lock(mutex_);
    ticks_ = std::max<uint64_t>(ticks_, time.ticks);
    event_us_ = std::max(event_us_, time.event_us);
    const uint64_t least_us =
        SaturatingSub(time.ticks, kMostLeadTicks) * kTickUs;
    if (least_us <= elapsed_us_) return;
    elapsed_us_ = least_us;
    wall_us_ = wall_us;
  }

  TableTime Read() const {
    const MutexLock lock(mutex_);
    return {ticks_, event_us_};
  }
  uint64_t ticks() const { return ticks_; }
  // Whether anything has been written since it was made, or set.
  bool has_run() const {
    const MutexLock lock(mutex_);
    return wall_us_ != 0;
  }

 private:
  static constexpr uint64_t kTickUs = 1'000'000 / kTicksPerSecond;

  static constexpr uint64_t kLongestRaceUs = 10'000'000;
  // Any longer jump would expire no more.
  static constexpr uint64_t kLongestJumpUs =
      (kMaxAgeSeconds + uint64_t{1}) * 1'000'000;

  // Nothing has passed since a time that is unknown, or later.
  static uint64_t Since(uint64_t then, uint64_t now, uint64_t most) {
    return then == 0 || now < then ? 0 : std::min(now - then, most);
  }

  // The median of the last three pushes' times, which one wrong time cannot
  // move. It is 0 until there are three, if the clock has no event time yet.
  uint64_t AgreedWith(EventTime event) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::ranges::count(recent_, event.push, &EventTime::push) == 0)
      recent_ = {recent_[1], recent_[2], event};
    const auto [a, b, c] = recent_;
    if (event_us_ == 0 && a.us == 0) return 0;
    return std::clamp(a.us, std::min(b.us, c.us), std::max(b.us, c.us));
  }

  mutable Mutex mutex_;  // Taken last.
  std::atomic<uint64_t> ticks_ = 0;
  uint64_t elapsed_us_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t event_us_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t wall_us_ ABSL_GUARDED_BY(mutex_) = 0;  // At the last write.
  std::array<EventTime, 3> recent_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
