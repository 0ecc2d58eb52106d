#pragma once

#include <atomic>
#include <optional>

#include "core/clock.h"
#include "core/mutex.h"
#include "server/eviction/evictor.h"

namespace sherwood {

// Decides who gets memory when there is too little. It first tightens maps, and
// only then evicts, from the tables that have a policy. The caller holds no
// slot's lock. Thread-safe.
//
// A *holding* is one tier of such a table. It gives way to any table that has
// no policy, and to a smaller holding, so holdings come to share evenly what is
// left. Otherwise it makes room for its new keys among its own.
class RoomMaker {
 public:
  class Write;

  explicit RoomMaker(Shard& shard) : shard_(shard) {}

  // For before each step of a load or a replay, which must lose nothing.
  void BeforeLoad();

  // Evicts, if it must, until what is used and claimed is within the ceiling.
  // Tables that are being restored are spared.
  void Repay(size_t ceiling) { Reclaim(ceiling, 0); }

  // For now and then. It follows a limit that has fallen, and keeps some memory
  // free. Returns whether there is more to do.
  bool Review();

 private:
  struct Holdings {
    size_t bytes = 0;  // Of them all.
    // The largest, and what that has in a slot.
    TableList::Table table;
    Tier tier = kRows;
    size_t slot_weight = 0;
  };

  bool Fits(size_t ceiling) const;
  void KeepToShare() ABSL_LOCKS_EXCLUDED(mutex_);
  Holdings Survey() const;
  bool GivesWay(const Holdings& holdings, size_t weight, size_t ceiling) const;
  bool Reclaim(size_t ceiling, size_t weight) ABSL_LOCKS_EXCLUDED(mutex_);
  bool Shrink(const TableList::Entry& table, Tier tier)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Shard& shard_;
  // To writes that are about to take it.
  std::atomic<size_t> promised_bytes_ = 0;
  SteadyClock::time_point next_share_check_;  // For Review alone.
  Mutex mutex_;  // Taken before a slot's, or the catalog's for a lookup.
};

// Makes room for one push or assign, a slot at a time. For one thread.
class RoomMaker::Write {
 public:
  Write(RoomMaker& maker, WriteKind kind) : maker_(maker), kind_(kind) {}

  // Returns the ceiling for one table's part in a slot.
  size_t Admit(const TableList::Entry& table, uint32_t slot,
               const TableWrite& write);
  // For once the slot has applied its parts.
  void EndSlot();

 private:
  // What a part asks of one of its maps.
  struct Need {
    size_t size = 0;
    size_t capacity = 0;
    size_t bytes = 0;
    size_t added = 0;  // Keys, at most. It is exact if memory hangs on it.
    size_t growth_bytes = 0;
  };

  Need Measure(uint32_t slot, const TableWrite& write, Tier tier) const;
  size_t AdmitKeeping(const Need& need);
  void AdmitEvicting(const TableList::Entry& table, uint32_t slot,
                     const TableWrite& write, Tier tier, Need need);
  size_t Mark() const;
  bool Promise(size_t bytes, size_t weight);
  bool Reach(size_t ceiling, size_t weight);
  const Holdings& holdings();

  RoomMaker& maker_;
  const WriteKind kind_;
  std::optional<Holdings> holdings_;  // As this write last saw them.
  // These are for the slot at hand.
  size_t assumed_bytes_ = 0;  // What parts that were not measured might take.
  size_t promised_bytes_ = 0;
  bool owes_ = false;  // It has taken more than there was.
};

}  // namespace sherwood
