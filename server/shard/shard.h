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
#include "server/eviction/room_maker.h"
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
    uint64_t event_time_us = 0;  // Or none.
  };

  struct SlotFailure {
    uint32_t slot;
    absl::Status status;
  };
  struct Written {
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

  // For a load: a slot's part of what `slots` of them held.
  void Reserve(const Catalog::Entry& table, uint32_t slot,
               const TableUsage& usage, size_t slots);

  // Fills `page` with up to `limit` rows. Returns where to go on, if anywhere.
  absl::StatusOr<std::optional<Cursor>> Scan(const Catalog::Entry& table,
                                             Cursor cursor, size_t limit,
                                             std::span<const SlotMark> seen,
                                             RowPage& page) const;

  TableUsage Usage(const Catalog::Entry& table) const;

  // DATA_LOSS if one of this shard's slots has lost a write.
  absl::Status CheckHas(std::span<const SlotMark> seen) const;

  // For before serving.
  void set_journal(Journal* journal) { journal_ = journal; }
  Journal* journal() const { return journal_; }

  const std::vector<uint32_t>& own_slots() const { return own_slots_; }
  Slot& slot(uint32_t index) { return slots_[index]; }
  uint32_t index() const { return index_; }
  uint64_t process_id() const { return process_id_; }
  uint64_t now_us() const { return clock_(); }
  const SlotMap& slot_map() const { return slot_map_; }
  RowMemory& memory() { return memory_; }
  RoomMaker& room_maker() { return room_maker_; }
  Catalog& catalog() { return catalog_; }

  absl::Status CheckOwns(uint32_t slot) const;
  // The mark that each slot is to check.
  std::vector<Mark> BySlot(std::span<const SlotMark> marks) const;

 private:
  Terms TermsFor(WriteKind kind, const WritePart& part, uint64_t now_us,
                 uint64_t noise) const;
  void FinishWrite(WriteKind kind, const WritePart& part);

  const uint32_t index_;
  const uint64_t process_id_;
  const SlotMap slot_map_;
  const WallClock clock_;
  RowMemory memory_;
  Catalog catalog_;
  std::deque<Slot> slots_;
  std::vector<uint32_t> own_slots_;
  RoomMaker room_maker_{*this};
  Journal* journal_ = nullptr;
  std::atomic<uint64_t> writes_ = 0;
};

}  // namespace sherwood
