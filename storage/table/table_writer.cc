#include "storage/table/table_writer.h"

#include <algorithm>
#include <cstring>

#include "core/settings.h"
#include "storage/optimizer/optimizer.h"
#include "storage/optimizer/power.h"

namespace sherwood {
namespace {

Tier Other(Tier tier) { return tier == kRows ? kWaiting : kRows; }

}  // namespace

TableWriter::TableWriter(uint32_t slot, const TableWrite& write)
    : write_(write),
      terms_(*write.terms),
      format_(write.table->format()),
      maps_(write.table->share(slot).maps),
      changes_(write.table->changes(slot)),
      now_(terms_.time.ticks),
      half_life_(terms_.retention.half_life_seconds * kTicksPerSecond),
      noise_(Mix64(Mix64(terms_.noise) ^ format_.seed())) {}

TableWriter::Result TableWriter::Apply(WriteKind kind, uint32_t slot,
                                       const TableWrite& write) {
  TableWriter writer(slot, write);
  const size_t before[] = {writer.maps_[kRows].size(),
                           writer.maps_[kWaiting].size()};
  switch (kind) {
    case WriteKind::kPush:
      writer.Push();
      break;
    case WriteKind::kAssign:
      writer.Assign();
      break;
    case WriteKind::kErase:
      for (const Tier tier : kTiers) writer.Erase(tier);
      break;
    case WriteKind::kLoad:
      writer.Load(kRows);
      break;
    case WriteKind::kLoadWaiting:
      writer.Load(kWaiting);
  }
  for (const Tier tier : kTiers) {
    if (const size_t after = writer.maps_[tier].size(); after != before[tier])
      write.table->size(tier) += after - before[tier];
  }
  return std::move(writer.result_);
}

std::array<size_t, 2> TableWriter::CountNew(WriteKind kind, uint32_t slot,
                                            const TableWrite& write) {
  const TableWriter writer(slot, write);
  std::array<size_t, 2> added = {};
  for (size_t i = 0; i < write.keys.size(); ++i) {
    if (writer.maps_[kRows].Find(write.keys[i]) != nullptr) continue;
    std::byte* waiting = writer.maps_[kWaiting].Find(write.keys[i]);
    const auto tier =
        kind == WriteKind::kPush ? writer.TierOfNew(i, waiting) : kRows;
    if (tier == kRows) ++added[kRows];
    if (tier == kWaiting && waiting == nullptr) ++added[kWaiting];
  }
  return added;
}

// Calls write_old(first, rows) for each batch, and only then, since adding a
// row moves others, write_new(index) for each key that had none.
template <typename WriteOld, typename WriteNew>
void TableWriter::Upsert(Tier tier, WriteOld write_old, WriteNew write_new) {
  const RowMap& map = maps_[tier];
  const KeyMap& other = maps_[Other(tier)].keys();
  map.ForBatches(write_.keys, map.row_bytes(), [&](size_t first, Rows rows) {
    const std::span<const Key> keys = write_.keys.subspan(first);
    for (size_t i = 0; other.size() > 0 && i < rows.size(); ++i) {
      if (rows[i] == nullptr) other.Prefetch(keys.subspan(i, 1));
    }
    changes_.BeforeChange(maps_, tier, keys, rows);
    write_old(first, rows);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] != nullptr) continue;
      if (i + 1 < rows.size() && rows[i + 1] == nullptr)
        map.keys().PrefetchInsert(keys[i + 1]);
      write_new(first + i);
    }
  });
}

// Calls write(index, row) for old rows and new ones alike.
template <typename Write>
void TableWriter::Overwrite(Tier tier, Write write) {
  const auto write_old = [&](size_t first, Rows rows) {
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] != nullptr) write(first + i, rows[i]);
    }
  };
  Upsert(tier, write_old, [&](size_t index) {
    if (std::byte* row = Add(tier, index)) write(index, row);
  });
}

// Gives a key a place in a tier, with the metadata that it had in the other, if
// any. Null, with nothing changed, if there is no memory.
std::byte* TableWriter::Add(Tier tier, size_t index) {
  const Key key = write_.keys[index];
  RowMap& map = maps_[tier];
  const bool refused = terms_.room == Terms::kSparePlace &&
                       write_.table->memory().is_short() &&
                       (map.size() >= map.capacity() || map.IsCrowded(key));
  const auto purpose = terms_.room == Terms::kOnCredit ? RowMemory::kToRepay
                                                       : RowMemory::kToKeep;
  std::byte* row = refused ? nullptr : map.Insert(key, purpose);
  if (row == nullptr) {
    result_.turned_away.push_back(static_cast<uint32_t>(index));
    return nullptr;
  }
  MetadataOf(row) = {};
  if (std::byte* old = maps_[Other(tier)].Find(key)) {
    changes_.BeforeChange(maps_, Other(tier), {&key, 1}, {&old, 1});
    MetadataOf(row) = MetadataOf(old);
    maps_[Other(tier)].Erase(key);
  }
  changes_.Stamp(row);
  return row;
}

void TableWriter::Touch(std::byte* row, uint32_t occurrences) const {
  RowMetadata& metadata = MetadataOf(row);
  metadata.count = static_cast<uint16_t>(std::min<uint64_t>(
      uint64_t{metadata.CountAt(now_, half_life_)} + occurrences, kMaxCount));
  metadata.set_last_write(now_);
}

void TableWriter::Push() {
  Upsert(
      kRows, [&](size_t first, Rows rows) { Step(first, rows); },
      [&](size_t index) { PushNew(index); });
}

// Where a push leaves a key that has no row, if anywhere.
std::optional<Tier> TableWriter::TierOfNew(size_t index,
                                           std::byte* waiting) const {
  const Retention& retention = terms_.retention;
  if (retention.min_count > 1) {
    const uint64_t before =
        waiting ? MetadataOf(waiting).CountAt(now_, half_life_) : 0;
    return before + Occurrences(index) >= retention.min_count ? kRows
                                                              : kWaiting;
  }
  if (retention.admit_probability == 1) return kRows;
  const double draw =
      static_cast<double>(Mix64(write_.keys[index] ^ ~noise_) >> 11) * 0x1p-53;
  if (draw < Power(1.0 - retention.admit_probability, Occurrences(index)))
    return std::nullopt;
  return kRows;
}

void TableWriter::PushNew(size_t index) {
  const Key key = write_.keys[index];
  std::byte* waiting = maps_[kWaiting].Find(key);
  const std::optional<Tier> tier = TierOfNew(index, waiting);
  if (tier == kRows) {
    std::byte* row = Add(kRows, index);
    if (row == nullptr) return;
    format_.ResetToInitial(row, key, terms_.optimizer);
    Step(index, {&row, 1});
    result_.admitted += HasAdmission(terms_.retention) ? 1 : 0;
    return;
  }
  if (tier == kWaiting) {
    changes_.BeforeChange(maps_, kWaiting, {&key, 1}, {&waiting, 1});
    if (waiting == nullptr) waiting = Add(kWaiting, index);
    if (waiting == nullptr) return;
    Touch(waiting, Occurrences(index));
  }
  ++result_.deferred;
}

void TableWriter::Step(size_t first, Rows rows) {
  std::array<float*, KeyMap::kBatch> weights;
  for (size_t i = 0; i < rows.size(); ++i) {
    weights[i] = rows[i] ? WeightsOf(rows[i]) : nullptr;
    if (rows[i] != nullptr) Touch(rows[i], Occurrences(first + i));
  }
  result_.overflowed +=
      StepRows(terms_.optimizer, format_.dim(), {weights.data(), rows.size()},
               write_.values + first * format_.dim(),
               {format_.dtype(), &write_.keys[first], noise_});
}

void TableWriter::Assign() {
  Overwrite(kRows, [&](size_t index, std::byte* row) {
    Touch(row, 0);
    format_.Reset(row, write_.values + index * format_.dim(), terms_.optimizer);
  });
}

void TableWriter::Load(Tier tier) {
  const size_t bytes = format_.bytes(tier);
  Overwrite(tier, [&](size_t index, std::byte* row) {
    std::memcpy(row, write_.values + index * (bytes / sizeof(float)), bytes);
    changes_.Stamp(row);
  });
}

void TableWriter::Erase(Tier tier) {
  RowMap& map = maps_[tier];
  if (map.size() == 0) return;
  map.ForBatches(write_.keys, sizeof(RowMetadata),
                 [&](size_t first, Rows rows) {
                   const std::span<const Key> keys = write_.keys.subspan(first);
                   changes_.BeforeChange(maps_, tier, keys, rows);
                   for (size_t i = 0; i < rows.size(); ++i) {
                     if (rows[i] == nullptr) continue;
                     map.Erase(keys[i]);
                     changes_.NoteErased(maps_, keys[i]);
                   }
                 });
}

}  // namespace sherwood
