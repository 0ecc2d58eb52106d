#pragma once

#include <atomic>
#include <optional>

#include "base/clock.h"
#include "base/mutex.h"
#include "server/eviction/compactor.h"
#include "server/eviction/evictor.h"
#include "server/spill/spiller.h"

namespace sherwood {

// Decides who gets memory when there is too little. It first tightens maps, and
// only then evicts, from the tables that have a policy. The caller holds no
// slot's lock. Thread-safe.
//
// A *holding* is the rows, or the waiting keys, of a table that has a policy. A
// holding is evicted from for any table that has no policy, and for a smaller
// holding, so holdings come to share evenly what is left. Otherwise it evicts
// its own keys to make room for new ones. The rows of tables that spill are not
// holdings. They are spilled for all other tables, down to a floor, so none is
// lost.
class RoomMaker {
 public:
  class Write;

  RoomMaker(Shard& shard, Compactor& compactor, Spiller& spiller)
      : shard_(shard), compactor_(compactor), spiller_(spiller) {}

  // Frees what memory it can without evicting, before a step of a load or a
  // replay. If tables spill, it also makes room for `bytes` of rows.
  void BeforeLoad(size_t bytes = 0);

  // Evicts, if it must, until what is used and claimed is within the ceiling.
  // Tables that are being restored are spared.
  void Repay(size_t ceiling) { Reclaim(ceiling, 0); }

  // Call this periodically. It follows a limit that has fallen, and keeps some
  // memory free. Returns whether there is more to do.
  bool Review();

 private:
  struct Holdings {
    size_t bytes = 0;  // The memory of all holdings.
    // The largest holding, and its weight in one slot.
    TableList::Table table;
    KeyState key_state = kRows;
    size_t slot_weight = 0;
  };

  bool Fits(size_t ceiling) const;
  bool SpillFor(size_t ceiling);
  void KeepToShare() ABSL_LOCKS_EXCLUDED(mutex_);
  Holdings Survey() const;
  bool MayEvictFrom(const Holdings& holdings, size_t weight,
                    size_t ceiling) const;
  bool Reclaim(size_t ceiling, size_t weight) ABSL_LOCKS_EXCLUDED(mutex_);
  bool Shrink(const TableList::Entry& table, KeyState key_state)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Shard& shard_;
  Compactor& compactor_;
  Spiller& spiller_;
  // The memory that is set aside for writes that are about to take it.
  std::atomic<size_t> promised_bytes_ = 0;
  SteadyClock::time_point next_share_check_;  // Only Review uses it.
  Mutex mutex_;  // Taken before a slot's, or the catalog's for a lookup.
};

// Makes room for one write, a slot at a time. For one thread.
class RoomMaker::Write {
 public:
  Write(RoomMaker& maker, WriteKind kind,
        std::span<const TableList::Entry* const> tables);

  // Call this before a window of slots. Returns whether there is so much room
  // that its keys need no admitting.
  bool Prepare(size_t keys);
  // Call this before each slot of a load. It fails if the rows must be spilled,
  // and cannot be.
  absl::Status PrepareLoad(size_t keys);
  // Returns the ceiling for one table's keys in a slot. It fails if they need
  // rows to be spilled, and the disk is failing.
  absl::StatusOr<size_t> Admit(const TableList::Entry& table,
                               const TableWrite& write, const SlotBatch& batch);
  // Call this once a slot, or a window of them, has applied its keys.
  void EndSlot();

 private:
  using Need = Cell::Need;

  void SpillFor(size_t keys);
  bool IsAmpleFor(size_t keys) const;
  absl::StatusOr<size_t> AdmitSpilling(const TableList::Entry& table,
                                       const TableWrite& write,
                                       const SlotBatch& batch) const;
  Need Measure(const TableWrite& write, const SlotBatch& batch,
               KeyState key_state) const;
  size_t AdmitKeeping(const Need& need);
  void AdmitEvicting(const TableList::Entry& table, const TableWrite& write,
                     const SlotBatch& batch, KeyState key_state, Need need);
  size_t SoftLimit() const;
  bool Promise(size_t bytes, size_t weight);
  bool Reach(size_t ceiling, size_t weight);
  const Holdings& holdings();

  RoomMaker& maker_;
  const WriteKind kind_;
  const std::span<const TableList::Entry* const> tables_;
  size_t spilling_row_bytes_ = 0;  // The widest row that can spill.
  absl::Status spilled_;           // After a failure, the write asks no more.
  std::optional<Holdings> holdings_;  // As this write last saw them.
  // The remaining fields are for the current slot.
  size_t assumed_keys_ = 0;  // Keys that were admitted unmeasured.
  size_t promised_bytes_ = 0;
  bool owes_ = false;  // It has taken more than there was.
};

}  // namespace sherwood
