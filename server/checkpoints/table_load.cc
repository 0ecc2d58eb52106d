#include "server/checkpoints/table_load.h"

#include <algorithm>

#include "server/engine/load.h"
#include "server/memory/kept_keys.h"
#include "server/slots/found_rows.h"
#include "server/spill/spill_marks.h"

namespace sherwood {
namespace {

constexpr uint64_t kSlightLag = kTicksPerSecond / 2;

}  // namespace

KeyRange KeysOf(const Shard& shard, std::span<const uint32_t> slots) {
  return KeyRange::Of(shard.slot_count(), [&](uint32_t slot) {
    return std::ranges::binary_search(slots, slot);
  });
}

TableLoad::TableLoad(Engine& engine, const Durability& durability,
                     Catalog::Table table, const Share& share,
                     Checkpoint& checkpoint, const Manifest::Table& saved,
                     Progress& progress, std::stop_token stop)
    : engine_(engine),
      shard_(engine.shard()),
      table_(std::move(table)),
      share_(share),
      checkpoint_(checkpoint),
      saved_(saved),
      saved_format_(saved.config),
      progress_(progress),
      writer_(engine, durability, table_, share.map_epoch, progress.activity,
              std::move(stop)) {
  const Manifest& manifest = checkpoint.manifest();
  const KeyRange keys = KeysOf(shard_, share.slots);
  const auto time_of = [&](uint32_t slot) {
    return saved.clocks[manifest.owners[slot]];
  };
  keys.ForEachSlot(manifest.slots(), [&](uint32_t slot) {
    if (time_of(slot).ticks >= time_.ticks) time_ = time_of(slot);
  });
  lags_.resize(manifest.slots());
  keys.ForEachSlot(manifest.slots(), [&](uint32_t slot) {
    lags_[slot] = time_.ticks - time_of(slot).ticks;
  });
  if (std::ranges::max(lags_) <= kSlightLag) lags_.clear();
}

absl::Status TableLoad::EraseOld(uint64_t since) {
  if (table_->rows->sizes() == Sizes()) return absl::OkStatus();
  return Checkpoint::InParts(
      SelectionSince(since),
      [&](const Checkpoint::Selection& part) { return EraseOld(part); });
}

absl::Status TableLoad::Load(uint64_t since, const KeyCounts* counts) {
  table_->rows->clock().Set(time_);
  for (const uint32_t slot : share_.slots) {
    if (counts != nullptr && since == 0)
      ReserveRows(engine_, *table_->rows, slot, *counts);
    ++progress_.activity;
  }
  return Checkpoint::InParts(
      SelectionSince(since), [&](const Checkpoint::Selection& part) {
        return checkpoint_.Read(part, [&](const RowsChunk& chunk) {
          progress_.done_bytes += chunk.file_bytes;
          return writer_.Apply(
              chunk.key_state,
              chunk.rows.empty() ? std::span<const Key>() : chunk.keys,
              Convert(chunk));
        });
      });
}

// A table that spills will take all the memory that is spare now.
Checkpoint::Selection TableLoad::SelectionSince(uint64_t since) const {
  return {saved_.config.name, KeysOf(shard_, share_.slots), since,
          Spills(shard_, *table_) ? KeysInReserve(shard_.memory())
                                  : MostKeysToKeep(shard_.memory())};
}

absl::Status TableLoad::EraseOld(const Checkpoint::Selection& selection) {
  Checkpoint::Stale stale;
  const auto erase = [&](const RowsChunk& chunk) -> absl::Status {
    if (chunk.rows.empty()) return writer_.Apply(kRows, chunk.keys, {});
    ASSIGN_OR_RETURN(const std::vector<Key> keys, InOtherState(chunk));
    return writer_.Apply(kRows, keys, {});
  };
  RETURN_IF_ERROR(checkpoint_.Read(selection, erase, &stale));
  for (const KeyState key_state : kKeyStates)
    RETURN_IF_ERROR(EraseStale(key_state, stale));
  return absl::OkStatus();
}

// A key that waits reads as one that is absent, so no pull sees these go early.
absl::StatusOr<std::vector<Key>> TableLoad::InOtherState(
    const RowsChunk& chunk) const {
  const KeyState other = chunk.key_state == kRows ? kWaiting : kRows;
  std::vector<Key> keys;
  if (table_->rows->size(other) == 0) return keys;
  RETURN_IF_ERROR(ForEachFound(shard_, *table_->rows, other, chunk.keys,
                               [&](Key key, Bytes) { keys.push_back(key); }));
  return keys;
}

absl::Status TableLoad::EraseStale(KeyState key_state,
                                   const Checkpoint::Stale& stale) {
  std::vector<uint32_t> slots;
  stale.range.ForEachSlot(shard_.slot_count(),
                          [&](uint32_t slot) { slots.push_back(slot); });
  const auto is_stale = [&](Key key) { return stale.Has(key); };
  for (const uint32_t slot : slots)
    RETURN_IF_ERROR(writer_.EraseIf(slot, key_state, is_stale));
  return absl::OkStatus();
}

// Keeps the start of each row, which for a table with no optimizer state is
// less than all, and keeps its age on the new clock.
Bytes TableLoad::Convert(const RowsChunk& chunk) {
  const size_t from_bytes = saved_format_.bytes(chunk.key_state);
  const size_t to_bytes = table_->rows->format().bytes(chunk.key_state);
  if (from_bytes == to_bytes && lags_.empty()) return chunk.rows;
  const size_t count = chunk.rows.size() / from_bytes;
  converted_.resize(count * to_bytes);
  for (size_t i = 0; i < count; ++i) {
    std::byte* row = &converted_[i * to_bytes];
    std::copy_n(&chunk.rows[i * from_bytes], to_bytes, row);
    if (lags_.empty()) continue;
    const uint64_t lag =
        lags_[SlotOf(chunk.keys[i], static_cast<uint32_t>(lags_.size()))];
    RowMetadata& metadata = MetadataOf(row);
    metadata.set_last_write(time_.ticks - metadata.AgeAt(time_.ticks - lag));
  }
  return converted_;
}

}  // namespace sherwood
