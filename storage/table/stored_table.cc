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

// Calls write_old(first, rows) for each batch, and only then, since adding a
// row moves others, write_new(index, row) for each key that had none. Returns
// how many keys found no memory.
template <typename WriteOld, typename WriteNew>
size_t Upsert(RowMap& map, std::span<const Key> keys, size_t row_bytes,
              WriteOld write_old, WriteNew write_new) {
  size_t turned_away = 0;
  ForBatches(map, keys, row_bytes,
             [&](size_t first, std::span<std::byte* const> rows) {
               write_old(first, rows);
               for (size_t i = 0; i < rows.size(); ++i) {
                 if (rows[i] != nullptr) continue;
                 if (i + 1 < rows.size() && rows[i + 1] == nullptr)
                   map.keys().PrefetchInsert(keys[first + i + 1]);
                 if (std::byte* row = map.Insert(keys[first + i])) {
                   MetadataOf(row) = {};
                   write_new(first + i, row);
                 } else {
                   ++turned_away;
                 }
               }
             });
  return turned_away;
}

}  // namespace

StoredTable::StoredTable(const TableConfig& config, uint32_t slots,
                         RowMemory& memory)
    : dim_(config.dim),
      row_bytes_(sizeof(RowMetadata) +
                 sizeof(float) * (dim_ + StateWords(config.optimizer, dim_))),
      initializer_(config.initializer),
      seed_(config.seed.value_or(0)) {
  const bool packed =
      config.layout == Layout::kPacked || row_bytes_ > kMaxInlineRowBytes;
  const uint64_t hash_seed = RandomId();
  maps_.reserve(slots);
  for (uint32_t slot = 0; slot < slots; ++slot)
    maps_.emplace_back(memory, row_bytes_, packed, hash_seed, slot);
}

void StoredTable::Pull(uint32_t slot, std::span<const Key> keys, bool training,
                       float* rows, bool* found) const {
  const size_t wanted_bytes = sizeof(RowMetadata) + dim_ * sizeof(float);
  ForBatches(maps_[slot], keys, wanted_bytes,
             [&](size_t index, std::span<std::byte* const> stored) {
               for (std::byte* row : stored) {
                 const std::span<float> out(rows + index * dim_, dim_);
                 if (row != nullptr) {
                   CopyRow(WeightsOf(row), dim_, out.data());
                 } else if (training) {
                   Initialize(initializer_, seed_, keys[index], out);
                 } else {
                   std::ranges::fill(out, 0);
                 }
                 if (found != nullptr) found[index] = row != nullptr;
                 ++index;
               }
             });
}

Skipped StoredTable::Push(uint32_t slot, std::span<const Key> keys,
                          const float* gradients, const uint32_t* counts,
                          const Optimizer& optimizer, uint32_t time_s) {
  Skipped skipped;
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
    skipped.overflowed +=
        StepRows(optimizer, dim_, {weights.data(), rows.size()},
                 gradients + first * dim_);
  };
  skipped.turned_away = Upsert(
      maps_[slot], keys, row_bytes_, step, [&](size_t index, std::byte* row) {
        Initialize(initializer_, seed_, keys[index], {WeightsOf(row), dim_});
        ResetState(optimizer, dim_, WeightsOf(row) + dim_);
        step(index, {&row, 1});
      });
  return skipped;
}

Skipped StoredTable::Assign(uint32_t slot, std::span<const Key> keys,
                            const float* rows, const Optimizer& optimizer,
                            uint32_t time_s) {
  const auto set = [&](size_t index, std::byte* row) {
    MetadataOf(row).last_write_s = time_s;
    std::copy_n(rows + index * dim_, dim_, WeightsOf(row));
    ResetState(optimizer, dim_, WeightsOf(row) + dim_);
  };
  const auto set_all = [&](size_t first, std::span<std::byte* const> stored) {
    for (size_t i = 0; i < stored.size(); ++i) {
      if (stored[i] != nullptr) set(first + i, stored[i]);
    }
  };
  return {.turned_away = Upsert(maps_[slot], keys, row_bytes_, set_all, set)};
}

void StoredTable::Erase(uint32_t slot, std::span<const Key> keys) {
  RowMap& map = maps_[slot];
  ForBatches(map, keys, sizeof(RowMetadata),
             [&](size_t first, std::span<std::byte* const> rows) {
               for (size_t i = 0; i < rows.size(); ++i) {
                 if (rows[i] != nullptr) map.Erase(keys[first + i]);
               }
             });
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
