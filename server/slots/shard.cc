#include "server/slots/shard.h"

#include <algorithm>

#include "base/random_id.h"
#include "base/status.h"

namespace sherwood {
namespace {

SlotAssignment AssignmentIn(SlotMap map, uint32_t index) {
  SlotAssignment assignment = {std::move(map), index};
  for (uint32_t slot = 0; slot < assignment.map.slots(); ++slot) {
    if (assignment.Owns(slot)) assignment.own_slots.push_back(slot);
  }
  assignment.held_slots = assignment.own_slots;
  return assignment;
}

}  // namespace

Shard::Shard(uint32_t index, SlotMap slot_map, WallClock clock,
             size_t memory_limit_bytes)
    : process_id_(RandomId()),
      stored_(AssignmentIn(std::move(slot_map), index)),
      clock_(std::move(clock)),
      memory_(memory_limit_bytes),
      catalog_(slot_count(), memory_),
      assignment_(std::make_shared<const SlotAssignment>(stored_)) {
  const absl::Status foreign = absl::FailedPreconditionError(absl::StrCat(
      "this is shard ", index, ", and some of the keys belong to another"));
  for (uint32_t slot = 0; slot < slot_count(); ++slot) {
    slots_.emplace_back(slot, process_id_);
    if (!stored_.Owns(slot)) slots_.back().Close(foreign);
  }
}

std::shared_ptr<const SlotAssignment> Shard::assignment() const {
  const MutexLock lock(mutex_);
  return assignment_;
}

absl::StatusOr<std::shared_ptr<const SlotAssignment>> Shard::AssignmentAt(
    uint64_t map_epoch) const {
  std::shared_ptr<const SlotAssignment> now = assignment();
  // A server that has restarted knows the map of its last life, and has no part
  // in it.
  if (map_epoch == 0 ||
      (map_epoch == now->map.epoch && now->index != SlotAssignment::kNoIndex))
    return now;
  if (is_elastic())
    return absl::UnavailableError(
        "the slot map's epoch is not the caller's: the cluster is changing");
  return absl::FailedPreconditionError(absl::StrCat(
      "the slot map's epoch is not the caller's: the server now has --shards ",
      now->map.shards, " --slots ", slot_count(), ", so connect again"));
}

void Shard::set_assignment(SlotAssignment assignment) {
  auto shared = std::make_shared<const SlotAssignment>(std::move(assignment));
  const MutexLock lock(mutex_);
  assignment_ = std::move(shared);
}

TableUsage Shard::Usage(const Catalog::Entry& table) const {
  TableUsage total;
  for (const uint32_t slot : own_slots())
    total += slots_[slot].Usage(*table.rows);
  return total;
}

size_t Shard::OwnKeys(StoredTable& table, KeyState key_state) const {
  if (!is_elastic()) return table.size(key_state);
  TableUsage total;
  for (const uint32_t slot : own_slots()) total += slots_[slot].Usage(table);
  return key_state == kRows ? total.rows : total.waiting_keys;
}

absl::Status Shard::CheckServes(const SlotAssignment& assignment) const {
  for (const uint32_t slot : assignment.own_slots)
    RETURN_IF_ERROR(slots_[slot].Check());
  return CheckNoneLost(assignment);
}

absl::Status Shard::CheckNoneLost(const SlotAssignment& assignment) const {
  return assignment.lost_slots.empty()
             ? absl::OkStatus()
             : slots_[assignment.lost_slots[0]].Check();
}

absl::Status Shard::CheckHas(std::span<const SlotMark> seen) const {
  const std::shared_ptr<const SlotAssignment> now = assignment();
  for (const auto& [slot, mark] : seen) {
    if (now->Owns(slot)) RETURN_IF_ERROR(slots_[slot].Check(mark));
  }
  return absl::OkStatus();
}

// Across a restart a caller may have several marks for a slot. The one to check
// is any that the slot lacks.
std::vector<Mark> Shard::BySlot(std::span<const SlotMark> marks) const {
  std::vector<Mark> by_slot(slot_count());
  for (const auto& [slot, mark] : marks) {
    Mark& chosen = by_slot[slot];
    const auto has = [&](const SlotHistory& history) {
      return history.Has(chosen);
    };
    if (chosen.epoch == 0 || slots_[slot].WithHistory(has)) chosen = mark;
  }
  return by_slot;
}

std::vector<StoredTable*> RowsOf(std::span<const Catalog::Table> tables) {
  std::vector<StoredTable*> rows;
  rows.reserve(tables.size());
  for (const Catalog::Table& table : tables) rows.push_back(table->rows.get());
  return rows;
}

}  // namespace sherwood
