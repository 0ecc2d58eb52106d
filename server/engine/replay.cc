#include "server/engine/replay.h"

namespace sherwood {
namespace {

constexpr size_t kWarmedAtOnceBytes = 1 << 20;

// This finds no rows for a record that the slot has already, or for an erase,
// whose rows need no memory.
absl::Status FindColdRows(Shard& shard, const LogRecord& record,
                          ColdReads& reads, std::vector<ColdHit>& hits) {
  hits.clear();
  const Slot& slot = shard.slot(record.slot());
  if (record.mutation.head.kind == WriteKind::kErase ||
      slot.end().position >=
          record.mark.position + (record.purpose == LogRecord::kChunk ? 1 : 0))
    return absl::OkStatus();
  const auto& [head, batch] = record.mutation;
  return slot.FindCold(
      batch,
      [tables = head.tables](TableIndex index) { return tables[index].table; },
      reads, hits);
}

size_t MostRowBytesOf(const Mutation& mutation) {
  size_t widest = 0;
  for (const TableWrite& write : mutation.head.tables)
    widest = std::max(widest, write.table->row_bytes());
  return mutation.batch.keys.size() * widest;
}

}  // namespace

absl::Status Replay(Engine& engine, LogRecord& record) {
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
  // A record cannot turn a key away, and may be larger than the room that can
  // be made for it. So it may pass the limit for now, if any table spills.
  const size_t bytes =
      engine.spiller().is_needed() ? MostRowBytesOf(record.mutation) : 0;
  if (!is_live || is_chunk) {
    const size_t limit = shard.memory().limits().load_bytes;
    record.SetCeiling(std::max(limit, limit + 2 * bytes));
  }
  engine.room_maker().BeforeLoad(!is_live && is_new ? bytes : 0);
  return is_chunk ? slot.Overwrite(record.mutation, record.mark.position)
                  : slot.Replay(record.mutation, record.mark,
                                record.turned_away, now);
}

absl::StatusOr<size_t> WarmRows(Engine& engine, Decoder records,
                                FindTable find) {
  Shard& shard = engine.shard();
  if (!shard.cold_store().has_live_rows()) return 0;
  LogRecord record;
  ColdReads reads;
  std::vector<ColdHit> hits;
  std::vector<Decoder> pending;  // Each is at a record that has cold rows.
  while (!records.done() && reads.bytes() < kWarmedAtOnceBytes) {
    const Decoder at_record = records;
    record.Decode(records, find);
    if (!records.ok() || record.slot() >= shard.slot_count()) return 0;
    if (ColdReads::IsPending(FindColdRows(shard, record, reads, hits)))
      pending.push_back(at_record);
  }

  if (pending.empty() || !engine.spiller().TryMakeRoom(reads.bytes()).ok())
    return records.rest().size();
  reads.Fetch();
  for (Decoder& at_record : pending) {
    record.Decode(at_record, find);
    absl::Status found = FindColdRows(shard, record, reads, hits);
    if (absl::IsUnavailable(found)) return found;
    shard.slot(record.slot()).Promote(hits);
  }
  return records.rest().size();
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
