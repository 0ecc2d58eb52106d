#pragma once

#include <atomic>
#include <set>
#include <thread>

#include "base/flag.h"
#include "base/mutex.h"
#include "base/timed_condition.h"
#include "server/spill/spill_marks.h"
#include "server/spill/spill_rounds.h"

namespace sherwood {

// The thread that keeps some memory free by spilling rows, and what writes ask
// of it. A write never touches a file here: if it has outrun the thread, it
// waits, holding no slot's lock, and gives up on a disk that hangs.
// Thread-safe.
class Spiller {
 public:
  explicit Spiller(Shard& shard) : shard_(shard) {}

  // The thread may run only while the shard's cold store is open and usable.
  void Start();
  void Stop() ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns once tables that spill may take this many bytes more. It fails as
  // SpillRounds::Run does.
  absl::Status MakeRoom(size_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  // Like MakeRoom, but fails at once if the disk is known to be failing. It is
  // for callers that can go on without the room.
  absl::Status TryMakeRoom(size_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  // Whether memory is so full that MakeRoom might wait.
  bool IsBehind() const {
    return shard_.memory().committed_bytes() > SpillMarks(shard_.memory()).wait;
  }

  // Makes room for tables that do not spill. It spills until the committed
  // bytes are within the ceiling, if hot rows keep their floor, and returns
  // whether they are.
  bool SpillDownTo(size_t ceiling) ABSL_LOCKS_EXCLUDED(mutex_);
  // What other tables must leave free, for hot rows to have their floor.
  size_t unmet_floor_bytes() const { return unmet_floor_bytes_; }
  // How far other tables may grow. On a full disk, they must push no more rows
  // there.
  size_t CeilingForOthers() const;
  // Whether the floor leaves other tables no room, or a table that no longer
  // has `spill` cannot get its rows back. This is only reported, to clients and
  // in metrics.
  bool crowds_out_others() const { return bool{crowds_out_others_}; }
  // Whether any table spills, as of a moment ago.
  bool is_needed() const { return bool{is_needed_}; }

  // Whether a table that spills must stop growing: cold rows fill the disk, or
  // their indexes fill memory.
  bool is_full() const { return bool{is_full_}; }
  bool IsFullFor(const Catalog::Entry& table) const;
  // Whether those tables are so near the limits that were set that the ones
  // with a policy should evict. It measures afresh, and so is slower.
  bool IsNearlyFull() const;

  // Whether the primaries of this server's slots must stop growing. They act on
  // it, so memory that the next round would free does not count as short.
  bool IsOutOfRoom() const;
  // Whether rows from another server must wait, since memory is full and the
  // disk takes none.
  bool IsStuck() const;

  // Why the last round failed, if that was the disk's fault.
  absl::Status trouble() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Census {
    std::vector<Catalog::Table> tables;  // Those that could give memory back.
    size_t hot_bytes = 0;
    size_t index_bytes = 0;
    bool any_spills = false;
    bool any_is_stranded = false;
  };

  bool IsStranded(const Catalog::Entry& table) const;
  Census TakeCensus() const;
  // Brings what writes read up to date, and returns the tables to spill from.
  std::vector<Catalog::Table> Look();
  void Run(const std::stop_token& stop) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Await(size_t ceiling) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status CheckNotHung() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Shard& shard_;
  SpillRounds rounds_{shard_};
  SteadyClock::time_point next_warning_;  // Only the thread uses it.
  Flag is_needed_;
  Flag is_full_;
  Flag is_disk_full_;
  Flag crowds_out_others_;
  std::atomic<size_t> unmet_floor_bytes_ = 0;
  std::atomic<size_t> hot_bytes_ = 0;

  mutable Mutex mutex_;  // It is never held with another.
  TimedCondition wanted_;
  TimedCondition round_ended_;
  bool is_running_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_wanted_ ABSL_GUARDED_BY(mutex_) = false;
  // The ceilings of the callers that wait. The lowest changes only under the
  // lock.
  std::atomic<size_t> lowest_ceiling_ = SIZE_MAX;
  std::multiset<size_t> ceilings_ ABSL_GUARDED_BY(mutex_) = {SIZE_MAX};
  uint64_t begun_rounds_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t ended_rounds_ ABSL_GUARDED_BY(mutex_) = 0;
  SteadyClock::time_point begun_at_ ABSL_GUARDED_BY(mutex_);
  absl::Status outcome_ ABSL_GUARDED_BY(mutex_);  // That of the last round.
  std::jthread thread_;
};

}  // namespace sherwood
