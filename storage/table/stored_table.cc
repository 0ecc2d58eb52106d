#include "storage/table/stored_table.h"

#include <algorithm>
#include <array>

#include "core/copy_row.h"
#include "core/random_id.h"
#include "storage/optimizer/initializer.h"
#include "storage/optimizer/optimizer.h"
#include "storage/table/row.h"

namespace sherwood {
namespace {

// Calls visit(first, rows) with the rows of keys[first] and on, a batch at a
// time. A key with no row has null.
template <typename Visit>
void ForBatches(const RowMap& map, std::span<const Key> keys,
                size_t wanted_bytes, Visit visit) {
  std::array<std::byte*, KeyMap::kBatch> rows;
  for (size_t first = 0; first < keys.size(); first += rows.size()) {
    const size_t count = std::min(rows.size(), keys.size() - first);
    map.Find(keys.subspan(first, count), wanted_bytes, rows.data());
    visit(first, std::span<std::byte* const>(rows.data(), count));
  }
}

bool IsPacked(const TableConfig& config) {
  return config.layout == Layout::kPacked ||
         RowBytes(config) > kMaxInlineRowBytes;
}

}  // namespace

size_t RowBytes(const TableConfig& config) {
  return sizeof(RowMetadata) +
         sizeof(float) *
             (config.dim + StateWords(config.optimizer, config.dim));
}

size_t StoredRowBytes(const TableConfig& config) {
  const auto at_usual_load = [](size_t value_bytes) {
    return BlockMap::BucketBytes(value_bytes) * 128 / 100;
  };
  return IsPacked(config) ? RowBytes(config) + at_usual_load(sizeof(uint32_t))
                          : at_usual_load(RowBytes(config));
}

StoredTable::StoredTable(uint64_t id, const TableConfig& config, uint32_t slots,
                         RowMemory& memory)
    : id_(id),
      dim_(config.dim),
      row_bytes_(RowBytes(config)),
      initializer_(config.initializer),
      seed_(config.seed.value_or(0)),
      changes_(slots) {
  const uint64_t hash_seed = RandomId();
  maps_.reserve(slots);
  for (uint32_t slot = 0; slot < slots; ++slot)
    maps_.emplace_back(memory, row_bytes_, IsPacked(config), hash_seed, slot);
}

// Calls write_old(first, rows) for each batch, and only then, since adding a
// row moves others, write_new(index, row) for each key that had none.
template <typename WriteOld, typename WriteNew>
Skipped StoredTable::Upsert(uint32_t slot, std::span<const Key> keys,
                            WriteOld write_old, WriteNew write_new) {
  RowMap& map = maps_[slot];
  ChangeTracker& changes = changes_[slot];
  Skipped skipped;
  ForBatches(map, keys, row_bytes_,
             [&](size_t first, std::span<std::byte* const> rows) {
               changes.BeforeChange(map, keys.subspan(first), rows, row_bytes_);
               write_old(first, rows);
               for (size_t i = 0; i < rows.size(); ++i) {
                 if (rows[i] != nullptr) continue;
                 if (i + 1 < rows.size() && rows[i + 1] == nullptr)
                   map.keys().PrefetchInsert(keys[first + i + 1]);
                 if (std::byte* row = map.Insert(keys[first + i])) {
                   MetadataOf(row) = {};
                   changes.Stamp(row);
                   write_new(first + i, row);
                 } else {
                   ++skipped.turned_away;
                 }
               }
             });
  return skipped;
}

// Calls write(index, row) for old rows and new ones alike.
template <typename Write>
Skipped StoredTable::Overwrite(uint32_t slot, std::span<const Key> keys,
                               Write write) {
  const auto write_all = [&](size_t first, std::span<std::byte* const> rows) {
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] != nullptr) write(first + i, rows[i]);
    }
  };
  return Upsert(slot, keys, write_all, write);
}

size_t StoredTable::Pull(uint32_t slot, std::span<const Key> keys,
                         bool training, float* rows, bool* found) const {
  const size_t wanted_bytes = sizeof(RowMetadata) + dim_ * sizeof(float);
  size_t hits = 0;
  ForBatches(maps_[slot], keys, wanted_bytes,
             [&](size_t index, std::span<std::byte* const> stored) {
               for (std::byte* row : stored) {
                 const std::span<float> out(rows + index * dim_, dim_);
                 if (row != nullptr) {
                   CopyRow(WeightsOf(row), dim_, out.data());
                   ++hits;
                 } else if (training) {
                   Initialize(initializer_, seed_, keys[index], out);
                 } else {
                   std::ranges::fill(out, 0);
                 }
                 if (found != nullptr) found[index] = row != nullptr;
                 ++index;
               }
             });
  return hits;
}

Skipped StoredTable::Push(uint32_t slot, std::span<const Key> keys,
                          const float* gradients, const uint32_t* counts,
                          const Optimizer& optimizer, uint32_t time_s) {
  uint64_t overflowed = 0;
  const auto step = [&](size_t first, std::span<std::byte* const> rows) {
    std::array<float*, KeyMap::kBatch> weights;
    for (size_t i = 0; i < rows.size(); ++i) {
      weights[i] = rows[i] ? WeightsOf(rows[i]) : nullptr;
      if (rows[i] == nullptr) continue;
      RowMetadata& metadata = MetadataOf(rows[i]);
      const uint64_t count = counts ? counts[first + i] : 1;
      metadata.frequency = static_cast<uint16_t>(
          std::min<uint64_t>(metadata.frequency + count, UINT16_MAX));
      metadata.last_write_s = time_s;
    }
    overflowed += StepRows(optimizer, dim_, {weights.data(), rows.size()},
                           gradients + first * dim_);
  };
  Skipped skipped = Upsert(slot, keys, step, [&](size_t index, std::byte* row) {
    Initialize(initializer_, seed_, keys[index], {WeightsOf(row), dim_});
    ResetState(optimizer, dim_, WeightsOf(row) + dim_);
    step(index, {&row, 1});
  });
  skipped.overflowed = overflowed;
  return skipped;
}

Skipped StoredTable::Assign(uint32_t slot, std::span<const Key> keys,
                            const float* rows, const Optimizer& optimizer,
                            uint32_t time_s) {
  return Overwrite(slot, keys, [&](size_t index, std::byte* row) {
    MetadataOf(row).last_write_s = time_s;
    std::copy_n(rows + index * dim_, dim_, WeightsOf(row));
    ResetState(optimizer, dim_, WeightsOf(row) + dim_);
  });
}

Skipped StoredTable::Load(uint32_t slot, std::span<const Key> keys,
                          const float* rows) {
  return Overwrite(slot, keys, [&](size_t index, std::byte* row) {
    std::memcpy(row, rows + index * (row_bytes_ / sizeof(float)), row_bytes_);
    changes_[slot].Stamp(row);
  });
}

void StoredTable::Erase(uint32_t slot, std::span<const Key> keys) {
  RowMap& map = maps_[slot];
  ChangeTracker& changes = changes_[slot];
  ForBatches(map, keys, sizeof(RowMetadata),
             [&](size_t first, std::span<std::byte* const> rows) {
               changes.BeforeChange(map, keys.subspan(first), rows, row_bytes_);
               for (size_t i = 0; i < rows.size(); ++i) {
                 if (rows[i] == nullptr) continue;
                 map.Erase(keys[first + i]);
                 changes.NoteErased(map, keys[first + i]);
               }
             });
}

void StoredTable::ReadCapture(uint32_t slot, Capture& capture,
                              RowBatch& batch) const {
  constexpr size_t kStepBytes = 256 << 10;
  constexpr size_t kRowsAhead = 8;
  if (!capture.next_hash) return;
  std::vector<KeyMap::Entry> entries;
  capture.next_hash = maps_[slot].EntriesFrom(*capture.next_hash,
                                              kStepBytes / row_bytes_, entries);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i + kRowsAhead < entries.size())
      PrefetchLines(entries[i + kRowsAhead].value, 2);
    const auto [key, row] = entries[i];
    if (capture.Wants(row)) batch.Add(key, row, row_bytes_);
  }
}

void StoredTable::Scan(uint32_t slot, std::optional<Key> after, size_t limit,
                       RowPage& page) const {
  const std::vector<Key> keys = maps_[slot].keys().KeysAfter(after, limit);
  page.keys.insert(page.keys.end(), keys.begin(), keys.end());
  ForBatches(maps_[slot], keys, row_bytes_,
             [&](size_t, std::span<std::byte* const> rows) {
               for (std::byte* row : rows) {
                 page.rows.insert(page.rows.end(), WeightsOf(row),
                                  WeightsOf(row) + dim_);
                 page.counts.push_back(MetadataOf(row).frequency);
               }
             });
}

}  // namespace sherwood
