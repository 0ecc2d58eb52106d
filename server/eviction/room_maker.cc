#include "server/eviction/room_maker.h"

#include <algorithm>

#include "server/shard/shard.h"

namespace sherwood {
namespace {

// A holding may always have this much.
constexpr size_t kLeastWeight = 4 << 10;
// Maps have room above their capacity for a write of this part of it.
constexpr size_t kSmallWriteDivisor = 32;
// Above kTightLoad, so that rows which once fitted do so again.
constexpr double kPackedLoad = 0.92;

// Waiting keys get about a fifth of a table's memory.
size_t WeightOf(Tier tier, const RowMap& map) {
  return map.bytes() * (tier == kWaiting ? 4 : 1);
}

bool IsMuchSmaller(size_t weight, size_t other) {
  return other > kLeastWeight && weight + weight / 2 < other;
}

// What is above the mark is half for growth, and half for maps that overflow.
size_t GrowthLimit(const RowMemory& memory) {
  const auto [mark, most] = memory.limits();
  return mark + (most - mark) / 2;
}

}  // namespace

void RoomMaker::BeforeWrite(WriteKind kind, const TableList::Entry& table,
                            uint32_t slot, const TableWrite& write) {
  const RowMemory& memory = shard_.memory();
  const TableConfig& config = table.record.config;
  const size_t keys = write.keys.size();
  if (!memory.is_short() &&
      memory.footprint_bytes() + 2 * keys * write.table->row_bytes() <
          memory.limits().mark_bytes)
    return;

  while (memory.footprint_bytes() > GrowthLimit(memory) && Review()) {
  }
  for (const Tier tier : kTiers) {
    if (tier == kWaiting && config.retention.min_count <= 1) return;
    size_t capacity = 0, size = 0, weight = 0, added = keys;
    const auto is_large = [&] { return added > capacity / kSmallWriteDivisor; };
    shard_.slot(slot).Shared([&](const SlotHistory&) {
      const RowMap& map = write.table->map(slot, tier);
      capacity = map.capacity();
      size = map.size();
      weight = WeightOf(tier, map);
      if (is_large()) added = TableWriter::CountNew(kind, slot, write)[tier];
    });
    if (weight > largest_weight_) largest_weight_ = weight;
    if (added == 0) continue;

    const bool is_small =
        weight < kLeastWeight || IsMuchSmaller(weight, largest_weight_);
    if (is_small && size + added <= capacity) continue;
    if ((is_small || added > capacity) &&
        MayGrow(weight, 2 * added * StoredBytes(config, tier)))
      continue;
    Evictor evictor(shard_, table, tier, Cause::kMemory);
    if (is_large()) {
      evictor.TrimSlot(slot, capacity - std::min(capacity, added), write.keys);
    } else {
      evictor.TrimCrowded(slot, write.keys);
    }
  }
}

void RoomMaker::BeforeLoad() {
  const RowMemory& memory = shard_.memory();
  if (!memory.is_short()) {
    if (packed_bytes_ != 0) packed_bytes_ = 0;
  } else if (memory.footprint_bytes() > packed_bytes_ + packed_bytes_ / 128) {
    Pack();
  }
}

void RoomMaker::Pack() {
  const RowMemory& memory = shard_.memory();
  if (!memory.is_short()) return;
  const MutexLock lock(mutex_);
  for (const Catalog::Table& table : shard_.catalog().List()) {
    for (const uint32_t slot : shard_.stored().own_slots) {
      for (RowMap& map : table->rows->share(slot).maps)
        Compact(shard_.slot(slot), map, kPackedLoad);
    }
  }
  packed_bytes_ = memory.footprint_bytes();
}

bool RoomMaker::Review() {
  const RowMemory& memory = shard_.memory();
  if (!memory.is_short()) return false;
  const MutexLock lock(mutex_);
  const Holding largest = FindLargest();
  if (memory.footprint_bytes() <= GrowthLimit(memory) ||
      !IsMuchSmaller(0, largest.weight))
    return false;
  Shrink(largest);
  return true;
}

// Takes the bytes from holdings that are much larger, as far as there are any.
bool RoomMaker::MayGrow(size_t weight, size_t bytes) {
  const RowMemory& memory = shard_.memory();
  const auto fits = [&](size_t limit) {
    return memory.footprint_bytes() + bytes <= limit;
  };
  while (!fits(memory.limits().mark_bytes)) {
    const MutexLock lock(mutex_);
    const Holding largest = FindLargest();
    if (!IsMuchSmaller(weight, largest.weight)) break;
    Shrink(largest);
  }
  return fits(GrowthLimit(memory));
}

RoomMaker::Holding RoomMaker::FindLargest() {
  Holding largest;
  for (const Catalog::Table& table : shard_.catalog().List()) {
    if (!table->loaded() ||
        table->record.config.retention.eviction == Eviction::kNone)
      continue;
    for (const uint32_t slot : shard_.own_slots()) {
      shard_.slot(slot).Shared([&](const SlotHistory&) {
        for (const Tier tier : kTiers) {
          const size_t weight = WeightOf(tier, table->rows->map(slot, tier));
          if (weight > largest.weight) largest = {table, slot, tier, weight};
        }
      });
    }
  }
  largest_weight_ = largest.weight;
  return largest;
}

// Evicts until the keys fit smaller maps. Each round goes lower than the last,
// whatever writes have added.
void RoomMaker::Shrink(const Holding& holding) {
  const auto& [table, index, tier, weight] = holding;
  Slot& slot = shard_.slot(index);
  RowMap& map = table->rows->share(index).maps[tier];
  Evictor evictor(shard_, *table, tier, Cause::kMemory);
  for (size_t keep = SIZE_MAX; keep > 0;) {
    Compact(slot, map, KeyMap::kTightLoad);
    const bool shrunk = slot.Shared([&](const SlotHistory&) {
      keep = std::min(keep, map.size()) * 15 / 16;
      return WeightOf(holding.tier, map) < holding.weight;
    });
    if (shrunk) return;
    evictor.TrimSlot(index, keep);
  }
  Compact(slot, map, KeyMap::kTightLoad);
}

}  // namespace sherwood
