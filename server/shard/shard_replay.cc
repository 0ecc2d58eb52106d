// The methods of Shard that follow a stream of records, and decide nothing.

#include "server/shard/shard.h"

namespace sherwood {

absl::Status Shard::Replay(const LogRecord& record) {
  if (record.purpose == LogRecord::kReset) {
    Reset(record.slot, record.history);
    return absl::OkStatus();
  }
  Slot& slot = slots_[record.slot];
  const WriteKind kind = record.mutation.kind;
  const bool is_chunk = record.purpose == LogRecord::kChunk;
  const bool is_live = keeper_ != nullptr;
  const bool is_new =
      is_live || is_chunk || slot.Shared([&](const SlotHistory& history) {
        return record.mark.position > history.end().position;
      });
  // A write has moved its table's clock on. A load may have set it back.
  for (const TableWrite& part : record.mutation.parts) {
    if (kind < WriteKind::kLoad) part.table->changed().Set();
    TableClock& clock = part.table->clock();
    const TableTime time = part.terms->time;
    if (kind == WriteKind::kErase || !is_new) continue;
    if (is_live) {
      clock.CatchUp(time, clock_());
    } else if ((kind >= WriteKind::kLoad && !is_chunk) ||
               time.ticks >= clock.ticks()) {
      clock.Set(time);
    }
  }
  room_maker_.BeforeLoad();
  return is_chunk ? slot.Overwrite(record.mutation, record.mark.position)
                  : slot.Replay(record.mutation, record.mark,
                                record.turned_away, now());
}

void Shard::Reset(uint32_t index, SlotHistory history) {
  constexpr size_t kKeysInAStep = 4096;
  Slot& slot = slots_[index];
  const uint64_t position = history.end().position;
  slot.Exclusive([&](SlotHistory& own) { own = std::move(history); });
  const Terms terms;
  for (const Catalog::Table& table : catalog_.List()) {
    for (RowMap& map : table->rows->share(index).maps) {
      for (std::optional<Key> after;;) {
        const std::vector<Key> keys = slot.Shared([&](const SlotHistory&) {
          return map.keys().KeysAfter(after, kKeysInAStep);
        });
        if (keys.empty()) break;
        after = keys.back();
        const TableWrite part = {table->rows.get(), &terms, keys};
        slot.Overwrite({.kind = WriteKind::kErase, .parts = {&part, 1}},
                       position)
            .IgnoreError();  // An erase needs no memory.
      }
      Compact(slot, map);
    }
  }
}

void Shard::ForgetChanges(uint32_t slot) {
  for (const Catalog::Table& table : catalog_.List())
    slots_[slot].Exclusive(
        [&](const SlotHistory&) { table->rows->changes(slot).Forget(); });
}

}  // namespace sherwood
