#include "server/engine/replay.h"

namespace sherwood {

absl::Status Replay(Engine& engine, const LogRecord& record) {
  Shard& shard = engine.shard();
  if (record.purpose == LogRecord::kReset) {
    ResetSlot(shard, record.slot(), record.history);
    return absl::OkStatus();
  }
  Slot& slot = shard.slot(record.slot());
  const WriteKind kind = record.mutation.head.kind;
  const bool is_chunk = record.purpose == LogRecord::kChunk;
  const bool is_live = shard.keeper() != nullptr;
  const bool is_new =
      is_live || is_chunk || record.mark.position > slot.end().position;
  const Now now = shard.now();
  // A write has moved its table's clock on. A load may have set it back.
  for (const TableWrite& write : record.mutation.head.tables) {
    if (!IsLoad(kind)) write.table->changed().Set();
    TableClock& clock = write.table->clock();
    const TableTime time = write.params.time;
    if (kind == WriteKind::kErase || !is_new) continue;
    if (is_live) {
      clock.CatchUp(time, now.wall_us);
    } else if ((IsLoad(kind) && !is_chunk) || time.ticks >= clock.ticks()) {
      clock.Set(time);
    }
  }
  engine.room_maker().BeforeLoad();
  return is_chunk ? slot.Overwrite(record.mutation, record.mark.position)
                  : slot.Replay(record.mutation, record.mark,
                                record.turned_away, now);
}

void ResetSlot(Shard& shard, uint32_t slot, SlotHistory history) {
  shard.slot(slot).SetHistory(std::move(history));
  for (const Catalog::Table& table : shard.catalog().List()) {
    for (const KeyState key_state : kKeyStates) {
      const Cell cell = shard.cell(slot, *table->rows, key_state);
      cell.Clear();
      cell.Compact();
    }
  }
}

}  // namespace sherwood
