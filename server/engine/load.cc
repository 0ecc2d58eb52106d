#include "server/engine/load.h"

#include "base/status.h"
#include "batch/merger.h"

namespace sherwood {

void ReserveRows(Engine& engine, StoredTable& table, uint32_t slot,
                 const KeyCounts& counts) {
  engine.room_maker().BeforeLoad();
  for (const KeyState key_state : kKeyStates)
    engine.shard()
        .cell(slot, table, key_state)
        .Reserve(counts[key_state][slot], LoadCeiling(table));
}

absl::Status LoadRows(Engine& engine, const Catalog::Table& table,
                      KeyState key_state, std::span<const Key> keys,
                      Bytes rows) {
  const WriteKind load =
      key_state == kRows ? WriteKind::kLoad : WriteKind::kLoadWaiting;
  const WriteKind kind = rows.empty() ? WriteKind::kErase : load;
  const KeyPlan plan({{{keys, table->rows->WordsFor(kind)}}},
                     engine.shard().slot_count());
  const Batch batch =
      Merge(kind, plan, reinterpret_cast<const float*>(rows.data()));
  const Written written =
      engine.Write(kind, {}, {{{.table = table, .is_restoring = true}}}, batch);
  RETURN_IF_ERROR(written.FirstFailure());
  return written.turned_away.empty() ? absl::OkStatus() : NoMemoryForRows();
}

}  // namespace sherwood
