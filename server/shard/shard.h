#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/clock.h"
#include "core/slot_map.h"
#include "server/catalog/catalog.h"
#include "server/cluster/cluster_state.h"
#include "server/eviction/room_maker.h"
#include "server/memory/compactor.h"
#include "storage/log/log_record.h"
#include "storage/memory/row_memory.h"
#include "storage/slot/slot.h"

namespace sherwood {

// One server's share of the cluster: its tables and its slots. It deals each
// request out to the slots, and knows nothing of gRPC. Thread-safe.
class Shard {
 public:
  // One table's part of a request. The arrays have an entry for each key.
  struct PullPart {
    Catalog::Table table;
    std::span<const Key> keys;
    float* rows;
    bool* found;  // May be null.
  };
  struct WritePart {
    Catalog::Table table;
    std::span<const Key> keys;
    const float* values;     // Null for an erase.
    const uint32_t* counts;  // Null if all are 1.
    std::optional<float> learning_rate;
    EventTime event_time;
  };

  struct SlotFailure {
    uint32_t slot;
    absl::Status status;
  };
  struct Written {
    uint64_t map_epoch = 0;  // From before it began.
    std::vector<SlotMark> applied;
    std::vector<SlotFailure> failures;
    uint64_t overflowed = 0;
    // For each part, the keys that there was no memory for. Empty if none.
    std::vector<std::vector<Key>> turned_away;
  };
  struct Cursor {
    uint32_t slot = 0;
    std::optional<Key> after;
  };

  // What one slot map means for this server.
  struct Duties {
    static constexpr uint32_t kNoIndex = UINT32_MAX;

    SlotMap map;
    uint32_t index = 0;
    std::vector<uint32_t> own_slots;   // That it is the primary of.
    std::vector<uint32_t> lost_slots;  // That have no copy anywhere.
    std::vector<uint32_t> held_slots;  // That it has, or is getting, rows of.
  };

  // With an unassigned map it is for an elastic cluster, and has all the slots
  // while it recovers.
  Shard(uint32_t index, SlotMap slot_map, WallClock clock,
        size_t memory_limit_bytes = SIZE_MAX);

  // The rows of a slot that fails are zeros.
  std::vector<SlotFailure> Pull(std::span<const PullPart> parts, bool training,
                                std::span<const SlotMark> seen) const;

  // An error means that nothing has changed. The slots in `also`, which is in
  // order, record the write even if it has no keys for them.
  absl::StatusOr<Written> Write(WriteKind kind, WriteId id,
                                std::vector<WritePart> parts,
                                std::span<const SlotMark> seen,
                                std::span<const uint32_t> also = {});

  // What Write would refuse, but for sums that overflow.
  absl::Status Check(WriteKind kind, const WritePart& part) const;

  // Sets whole rows, or with none erases the keys. They are this shard's own.
  absl::Status Load(const Catalog::Table& table, Tier tier,
                    std::span<const Key> keys, Bytes rows);

  // Takes a record of the log, or of another server's.
  absl::Status Replay(const LogRecord& record);
  // Removes a closed slot's rows, in steps.
  void Reset(uint32_t slot, SlotHistory history);
  void ForgetChanges(uint32_t slot);

  // For a load: makes a slot's empty maps as large as these counts need.
  void Reserve(const Catalog::Entry& table, uint32_t slot,
               const KeyCounts& counts);

  // Fills `page` with up to `limit` rows. Returns where to go on, if anywhere
  // before `end_slot`.
  absl::StatusOr<std::optional<Cursor>> Scan(const Catalog::Entry& table,
                                             Cursor cursor, uint32_t end_slot,
                                             size_t limit,
                                             std::span<const SlotMark> seen,
                                             RowPage& page) const;

  // In its own slots.
  TableUsage Usage(const Catalog::Entry& table) const;
  size_t OwnKeys(StoredTable& table, Tier tier) const;

  // UNAVAILABLE, saying why, if some slot of the cluster has no copy.
  absl::Status CheckNoneLost(const Duties& duties) const;
  // Also if one of its own is not open.
  absl::Status CheckServes(const Duties& duties) const;

  // DATA_LOSS if one of this shard's slots has lost a write.
  absl::Status CheckHas(std::span<const SlotMark> seen) const;

  // For before serving.
  void set_journal(Journal* journal) { journal_ = journal; }
  Journal* journal() const { return journal_; }
  void set_keeper(StateKeeper* keeper) { keeper_ = keeper; }
  StateKeeper* keeper() const { return keeper_; }  // Null in a fixed cluster.

  std::shared_ptr<const Duties> duties() const ABSL_LOCKS_EXCLUDED(mutex_);
  // The same, unless the caller has another map. 0 is any.
  absl::StatusOr<std::shared_ptr<const Duties>> DutiesAt(
      uint64_t map_epoch) const;
  void set_duties(Duties duties) ABSL_LOCKS_EXCLUDED(mutex_);
  // As they were at the start. The data directory has these slots.
  const Duties& stored() const { return stored_; }
  bool is_elastic() const { return stored_.map.shards == 0; }

  std::vector<uint32_t> own_slots() const { return duties()->own_slots; }
  Slot& slot(uint32_t index) { return slots_[index]; }
  uint32_t index() const { return duties()->index; }
  uint64_t process_id() const { return process_id_; }
  uint64_t now_us() const { return clock_(); }
  Now now() const { return {clock_(), SteadyClock::now()}; }
  uint32_t slot_count() const { return stored_.map.slots(); }
  RowMemory& memory() { return memory_; }
  Compactor& compactor() { return compactor_; }
  RoomMaker& room_maker() { return room_maker_; }
  Catalog& catalog() { return catalog_; }

  // The mark that each slot is to check.
  std::vector<Mark> BySlot(std::span<const SlotMark> marks) const;

 private:
  Terms TermsFor(WriteKind kind, const WritePart& part, uint64_t now_us,
                 uint64_t noise) const;
  absl::StatusOr<Written> Apply(WriteKind kind, WriteId id,
                                std::span<WritePart> parts,
                                std::span<const SlotMark> seen,
                                std::span<const uint32_t> also);
  void FinishWrite(WriteKind kind, const WritePart& part, Sizes before);

  const uint64_t process_id_;
  const Duties stored_;
  const WallClock clock_;
  RowMemory memory_;
  Catalog catalog_;
  std::deque<Slot> slots_;
  mutable Mutex mutex_;  // Taken last.
  std::shared_ptr<const Duties> duties_ ABSL_GUARDED_BY(mutex_);
  StateKeeper* keeper_ = nullptr;
  Compactor compactor_{*this};
  RoomMaker room_maker_{*this};
  Journal* journal_ = nullptr;
  std::atomic<uint64_t> writes_ = 0;
};

}  // namespace sherwood
