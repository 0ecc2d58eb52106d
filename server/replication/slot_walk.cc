#include "server/replication/slot_walk.h"

#include "base/mix.h"
#include "base/status.h"

namespace sherwood {

SlotWalk::SlotWalk(std::span<const Catalog::Table> tables) {
  for (const Catalog::Table& table : tables)
    tables_.push_back(table->record.id);
}

absl::StatusOr<uint64_t> SlotWalk::Read(Shard& shard, uint32_t slot,
                                        Encoder& out) {
  const auto table = shard.catalog().Find(tables_.back()).value_or(nullptr);
  const KeyState key_state = key_state_;
  RowBatch batch;
  std::optional<uint64_t> next = table ? std::optional(hash_) : std::nullopt;
  ASSIGN_OR_RETURN(
      const Mark mark,
      table ? shard.cell(slot, *table->rows, key_state).ReadRows(next, batch)
            : shard.slot(slot).end());
  hash_ = next.value_or(0);
  if (!next) key_state_ = key_state == kWaiting ? kRows : kWaiting;
  if (!next && key_state == kRows) tables_.pop_back();
  if (batch.keys.empty()) return mark.position;

  const WriteKind kind =
      key_state == kRows ? WriteKind::kLoad : WriteKind::kLoadWaiting;
  const LoneMutation chunk(kind,
                           {kind,
                            *table->rows,
                            {.optimizer = table->record.config.optimizer,
                             .time = table->rows->clock().Read()}},
                           slot, batch.keys,
                           {reinterpret_cast<const float*>(batch.rows.data()),
                            batch.rows.size() / sizeof(float)});
  out.PutArray(RecordEncoder(chunk.get().head)
                   .Encode(mark, chunk.get().batch, {}, LogRecord::kChunk));
  return mark.position;
}

std::pair<SlotDigest, uint64_t> DigestOf(Shard& shard, uint32_t slot) {
  const std::vector<Catalog::Table> tables = shard.catalog().List();
  SlotDigest digest;
  for (const Catalog::Table& table : tables) digest.tables += table->record.id;
  const auto [sum, position] = shard.slot(slot).DigestOf(RowsOf(tables));
  digest.rows = sum;
  return {digest, position};
}

}  // namespace sherwood
