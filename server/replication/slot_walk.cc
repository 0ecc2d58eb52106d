#include "server/replication/slot_walk.h"

#include "core/mix.h"
#include "storage/log/log_record.h"

namespace sherwood {
namespace {

constexpr size_t kChunkBytes = 256 << 10;

// Returns the hash to go on from, if any.
std::optional<uint64_t> ReadChunk(const RowMap& map, uint64_t hash,
                                  RowBatch& batch) {
  std::vector<KeyMap::Entry> entries;
  const auto next =
      map.EntriesFrom(hash, kChunkBytes / map.row_bytes(), entries);
  batch.Clear();
  for (const auto& [key, row] : entries) batch.Add(key, row, map.row_bytes());
  return next;
}

}  // namespace

SlotWalk::SlotWalk(std::span<const Catalog::Table> tables) {
  for (const Catalog::Table& table : tables)
    tables_.push_back(table->record.id);
}

uint64_t SlotWalk::Read(Shard& shard, uint32_t slot, Encoder& out) {
  const auto table = shard.catalog().Find(tables_.back()).value_or(nullptr);
  const Tier tier = tier_;
  RowBatch batch;
  std::optional<uint64_t> next;
  const Mark mark = shard.slot(slot).Shared([&](const SlotHistory& history) {
    if (table) next = ReadChunk(table->rows->map(slot, tier), hash_, batch);
    return history.end();
  });
  hash_ = next.value_or(0);
  if (!next) tier_ = tier == kWaiting ? kRows : kWaiting;
  if (!next && tier == kRows) tables_.pop_back();
  if (batch.keys.empty()) return mark.position;

  const Terms terms = {.optimizer = table->record.config.optimizer,
                       .time = table->rows->clock().Read()};
  const TableWrite part = {table->rows.get(), &terms, batch.keys,
                           reinterpret_cast<const float*>(batch.rows.data())};
  EncodeLogRecord(
      slot, mark,
      {.kind = tier == kRows ? WriteKind::kLoad : WriteKind::kLoadWaiting,
       .parts = {&part, 1}},
      {}, out, LogRecord::kChunk);
  return mark.position;
}

std::pair<SlotDigest, uint64_t> DigestOf(Shard& shard, uint32_t slot) {
  const std::vector<Catalog::Table> tables = shard.catalog().List();
  return shard.slot(slot).Shared([&](const SlotHistory& history) {
    SlotDigest digest;
    RowBatch batch;
    for (const Catalog::Table& table : tables) {
      digest.tables += table->record.id;
      for (const Tier tier : kTiers) {
        const RowMap& map = table->rows->map(slot, tier);
        for (std::optional<uint64_t> hash = 0; hash;) {
          hash = ReadChunk(map, *hash, batch);
          const auto* row = reinterpret_cast<const char*>(batch.rows.data());
          for (const Key key : batch.keys) {
            digest.rows += Mix64(KeyOf({row, map.row_bytes()}) +
                                 Mix64(key ^ table->record.id));
            row += map.row_bytes();
          }
        }
      }
    }
    return std::pair(digest, history.end().position);
  });
}

}  // namespace sherwood
