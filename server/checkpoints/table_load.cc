#include "server/checkpoints/table_load.h"

#include <algorithm>

#include "core/free_memory.h"
#include "server/checkpoints/restorer.h"

namespace sherwood {
namespace {

constexpr size_t kFlushEveryBytes = 4 << 20;
constexpr size_t kKeysPerWrite = 4096;
constexpr uint64_t kSlightLag = kTicksPerSecond / 2;
// In a set, while that doubles.
constexpr size_t kBytesPerKeptKey = 32;

}  // namespace

TableLoad::TableLoad(Shard& shard, const Durability& durability,
                     Catalog::Table table, const Share& share,
                     Checkpoint& checkpoint, const Manifest::Table& saved,
                     Progress& progress, std::stop_token stop)
    : shard_(shard),
      durability_(durability),
      table_(std::move(table)),
      share_(share),
      checkpoint_(checkpoint),
      saved_(saved),
      saved_format_(saved.config),
      progress_(progress),
      stop_(std::move(stop)) {
  const Manifest& manifest = checkpoint.manifest();
  const KeyRange keys = KeysOf(shard, share.slots);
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

// Reading keeps some keys in memory. It halves the range of keys that it reads
// at a time until those fit.
absl::Status TableLoad::Run(uint64_t since) {
  StoredTable& rows = *table_->rows;
  rows.clock().Set(time_);
  const bool had_rows = rows.size(kRows) + rows.size(kWaiting) > 0;
  const size_t most_keys = MostKeysToKeep();
  for (const uint32_t slot : share_.slots) {
    shard_.Reserve(*table_, slot, saved_.usage, shard_.slot_count());
    ++progress_.activity;
  }

  for (uint32_t first = 0, width = kMaxSlots; first < kMaxSlots;) {
    const KeyRange range = KeyRange::Of(
        kMaxSlots, [&](uint32_t slot) { return slot - first < width; });
    const Checkpoint::Selection selection = {
        saved_.config.name, KeysOf(shard_, share_.slots) & range, since,
        width > 1 ? most_keys : SIZE_MAX};
    absl::Status status = had_rows ? EraseOld(selection) : absl::OkStatus();
    if (status.ok()) {
      status = checkpoint_.Read(selection, [&](const RowsChunk& chunk) {
        progress_.done_bytes += chunk.file_bytes * width / kMaxSlots;
        return Apply(chunk.tier,
                     chunk.rows.empty() ? std::span<const Key>() : chunk.keys,
                     Convert(chunk));
      });
    }
    if (absl::IsOutOfRange(status) && width > 1) {
      width /= 2;
    } else {
      RETURN_IF_ERROR(status);
      first += width;
    }
  }
  return absl::OkStatus();
}

// They may take half of what the rows will leave, and as much as the reserve.
size_t TableLoad::MostKeysToKeep() {
  const RowMemory& memory = shard_.memory();
  const auto [mark, most] = memory.limits();
  const size_t loaded =
      saved_.usage.bytes / shard_.slot_count() * shard_.duties()->copies;
  const size_t after = memory.footprint_bytes() + loaded -
                       std::min(loaded, shard_.Usage(*table_).bytes);
  const size_t spare =
      std::min(mark - std::min(mark, after), FreeMemoryBytes());
  return (most - mark + spare / 2) / kBytesPerKeptKey;
}

// Before any row is loaded, so that old and new never need memory at once.
absl::Status TableLoad::EraseOld(const Checkpoint::Selection& selection) {
  Checkpoint::Stale stale;
  const auto erase = [&](const RowsChunk& chunk) {
    return Apply(kRows,
                 chunk.rows.empty() ? chunk.keys : std::span<const Key>(), {});
  };
  RETURN_IF_ERROR(checkpoint_.Read(selection, erase, &stale));
  for (const Tier tier : kTiers) RETURN_IF_ERROR(EraseStale(tier, stale));
  return absl::OkStatus();
}

absl::Status TableLoad::EraseStale(Tier tier, const Checkpoint::Stale& stale) {
  std::vector<uint32_t> slots;
  stale.range.ForEachSlot(shard_.slot_count(),
                          [&](uint32_t slot) { slots.push_back(slot); });
  for (const uint32_t slot : slots) {
    for (std::optional<Key> after;;) {
      std::vector<Key> keys = shard_.slot(slot).Shared([&](const SlotHistory&) {
        return table_->rows->map(slot, tier)
            .keys()
            .KeysAfter(after, 4 * kKeysPerWrite);
      });
      if (keys.empty()) break;
      after = keys.back();
      std::erase_if(keys, [&](Key key) { return !stale.Has(key); });
      RETURN_IF_ERROR(Apply(tier, keys, {}));
    }
  }
  return absl::OkStatus();
}

// Keeps the start of each row, which for a table with no optimizer state is
// less than all, and keeps its age on the new clock.
Bytes TableLoad::Convert(const RowsChunk& chunk) {
  const size_t from_bytes = saved_format_.bytes(chunk.tier);
  const size_t to_bytes = table_->rows->format().bytes(chunk.tier);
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

absl::Status TableLoad::Apply(Tier tier, std::span<const Key> keys,
                              Bytes rows) {
  if (stop_.stop_requested()) return absl::CancelledError("it was cancelled");
  RETURN_IF_ERROR(shard_.catalog().Find(table_->record.id).status());
  RETURN_IF_ERROR(shard_.DutiesAt(share_.map_epoch).status());
  const size_t row_bytes = keys.empty() ? 0 : rows.size() / keys.size();
  for (size_t first = 0, count = 0; first < keys.size(); first += count) {
    count = std::min(kKeysPerWrite, keys.size() - first);
    RETURN_IF_ERROR(
        shard_.Load(table_, tier, keys.subspan(first, count),
                    rows.subspan(first * row_bytes, count * row_bytes)));
    unflushed_bytes_ += count * (sizeof(Key) + row_bytes);
    if (unflushed_bytes_ < kFlushEveryBytes) continue;
    unflushed_bytes_ = 0;
    RETURN_IF_ERROR(durability_.Settle(share_.map_epoch));
  }
  ++progress_.activity;
  return absl::OkStatus();
}

}  // namespace sherwood
