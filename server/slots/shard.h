#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "core/slot_map.h"
#include "server/catalog/catalog.h"
#include "server/state/cluster_state.h"
#include "storage/memory/row_memory.h"
#include "storage/slot/cell.h"
#include "storage/slot/cold_cell.h"

namespace sherwood {

// What one slot map means for this server.
struct SlotAssignment {
  static constexpr uint32_t kNoIndex = UINT32_MAX;

  bool Owns(uint32_t slot) const { return map.owners[slot] == index; }

  SlotMap map;
  uint32_t index = 0;
  std::vector<uint32_t> own_slots;   // It is the primary of these.
  std::vector<uint32_t> lost_slots;  // These have no copy anywhere.
  std::vector<uint32_t> held_slots;  // It has, or is getting, rows of these.
};

// One server's share of the cluster: its tables, its slots, and which of those
// it serves. Engine does the pulling and writing. Thread-safe.
class Shard {
 public:
  // A shard with an unassigned map belongs to an elastic cluster, and has all
  // the slots while it recovers.
  Shard(uint32_t index, SlotMap slot_map, WallClock clock,
        size_t memory_limit_bytes = SIZE_MAX);

  Catalog& catalog() { return catalog_; }
  RowMemory& memory() { return memory_; }
  // The cold store is open once a data directory is.
  ColdStore& cold_store() { return cold_store_; }
  Slot& slot(uint32_t index) { return slots_[index]; }
  Cell cell(uint32_t slot, StoredTable& table, KeyState key_state = kRows) {
    return {slots_[slot], table, key_state};
  }
  ColdCell cold_cell(uint32_t slot, StoredTable& table) {
    return {slots_[slot], table};
  }
  uint32_t slot_count() const { return stored_.map.slots(); }

  // Usage and OwnKeys count only the slots that the shard is the primary of.
  TableUsage Usage(const Catalog::Entry& table) const;
  size_t OwnKeys(StoredTable& table, KeyState key_state) const;

  // Fails with UNAVAILABLE, saying why, if some slot of the cluster has no
  // copy.
  absl::Status CheckNoneLost(const SlotAssignment& assignment) const;
  // Like CheckNoneLost, but also fails if one of its own slots is not open.
  absl::Status CheckServes(const SlotAssignment& assignment) const;
  // Fails with DATA_LOSS if one of its own slots has lost a write.
  absl::Status CheckHas(std::span<const SlotMark> seen) const;
  // Returns the mark that each slot is to check.
  std::vector<Mark> BySlot(std::span<const SlotMark> marks) const;

  std::shared_ptr<const SlotAssignment> assignment() const
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns the assignment, or fails if the caller has another map. An epoch of
  // 0 accepts any.
  absl::StatusOr<std::shared_ptr<const SlotAssignment>> AssignmentAt(
      uint64_t map_epoch) const;
  void set_assignment(SlotAssignment assignment) ABSL_LOCKS_EXCLUDED(mutex_);
  // The assignment at the start. The data directory has these slots.
  const SlotAssignment& stored() const { return stored_; }
  bool is_elastic() const { return stored_.map.shards == 0; }
  std::vector<uint32_t> own_slots() const { return assignment()->own_slots; }
  uint32_t index() const { return assignment()->index; }

  // The journal and the keeper are set before serving.
  void set_journal(Journal* journal) { journal_ = journal; }
  Journal* journal() const { return journal_; }
  void set_keeper(StateKeeper* keeper) { keeper_ = keeper; }
  StateKeeper* keeper() const { return keeper_; }  // Null in a fixed cluster.

  uint64_t process_id() const { return process_id_; }
  uint64_t now_us() const { return clock_(); }
  Now now() const { return {clock_(), SteadyClock::now()}; }

 private:
  const uint64_t process_id_;
  const SlotAssignment stored_;
  const WallClock clock_;
  RowMemory memory_;
  ColdStore cold_store_{memory_};
  Catalog catalog_;
  std::deque<Slot> slots_;
  mutable Mutex mutex_;  // It is taken last.
  std::shared_ptr<const SlotAssignment> assignment_ ABSL_GUARDED_BY(mutex_);
  StateKeeper* keeper_ = nullptr;
  Journal* journal_ = nullptr;
};

// Returns the tables' rows, which last as long as the tables are held.
std::vector<StoredTable*> RowsOf(std::span<const Catalog::Table> tables);

}  // namespace sherwood
