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
      now_(terms_.time.ticks + terms_.lead_ticks),
      half_life_(terms_.retention.half_life_seconds * kTicksPerSecond),
      decayed_to_(terms_.time.ticks + std::min(terms_.lead_ticks, half_life_)),
      noise_(Mix64(Mix64(terms_.noise) ^ format_.seed())) {}

void TableWriter::Apply(
    WriteKind kind, uint32_t slot, std::span<const TableWrite> parts,
    absl::FunctionRef<void(const TableWrite&, const Result&)> note) {
  for (const Tier tier : kTiers) {
    if (kind != WriteKind::kErase &&
        (tier == kWaiting) != (kind == WriteKind::kLoadWaiting))
      continue;
    const auto search_of = [&](const TableWrite& part) -> Search {
      Prefetch(&part.table->changes(slot));
      return {&part.table->map(slot, tier), part.keys,
              part.table->format().bytes(tier)};
    };
    const auto write = [&](const TableWrite& part, size_t first,
                           FoundRows rows) {
      TableWriter writer(slot, part);
      writer.Write(kind, tier, first, rows);
      for (const Tier each : kTiers) {
        if (writer.growth_[each] != 0)
          part.table->size(each) += writer.growth_[each];
      }
      note(part, writer.result_);
    };
    RowFinder::ForBatches(parts, search_of, write);
  }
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

// Adding a row moves others, so the keys that have none come last.
void TableWriter::Write(WriteKind kind, Tier tier, size_t first,
                        FoundRows rows) {
  const std::span<const Key> keys = write_.keys.subspan(first);
  changes_.BeforeChange(maps_, tier, keys, rows);
  if (kind == WriteKind::kPush) {
    Step(first, rows, terms_.step_from);
    return ForAbsent(tier, first, rows, [&](size_t index) { PushNew(index); });
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == nullptr) continue;
    if (kind != WriteKind::kErase) {
      Overwrite(kind, tier, first + i, rows[i]);
      continue;
    }
    maps_[tier].Erase(keys[i]);
    --growth_[tier];
    changes_.NoteErased(maps_, keys[i]);
  }
  if (kind == WriteKind::kErase) {
    if (!terms_.makes_room) maps_[tier].NoteSurplus();
    return;
  }
  ForAbsent(tier, first, rows, [&](size_t index) {
    if (std::byte* row = Add(tier, index)) Overwrite(kind, tier, index, row);
  });
}

// Calls write_new(index) for each key that has no row.
template <typename WriteNew>
void TableWriter::ForAbsent(Tier tier, size_t first, FoundRows rows,
                            WriteNew write_new) {
  constexpr size_t kKeysAhead = 4;
  std::array<uint32_t, kRowBatch> absent;
  size_t count = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    absent[count] = static_cast<uint32_t>(first + i);
    count += rows[i] == nullptr ? 1 : 0;
  }
  for (size_t i = 0, ahead = 0; i < count; ++i) {
    for (; ahead < std::min(count, i + kKeysAhead); ++ahead) {
      const Key key = write_.keys[absent[ahead]];
      maps_[tier].keys().PrefetchInsert(key);
      maps_[Other(tier)].keys().PrefetchInsert(key);
    }
    write_new(absent[i]);
  }
}

// Gives a key a place in a tier, with the metadata that it had in the other, if
// any. Null, with nothing changed, if there is no memory.
std::byte* TableWriter::Add(Tier tier, size_t index) {
  const Key key = write_.keys[index];
  std::byte* row =
      terms_.ceiling > 0 ? maps_[tier].Insert(key, terms_.ceiling) : nullptr;
  if (row == nullptr) {
    result_.turned_away.push_back(static_cast<uint32_t>(index));
    return nullptr;
  }
  ++growth_[tier];
  MetadataOf(row) = {};
  if (std::byte* old = maps_[Other(tier)].Find(key)) {
    changes_.BeforeChange(maps_, Other(tier), {&key, 1}, {&old, 1});
    MetadataOf(row) = MetadataOf(old);
    maps_[Other(tier)].Erase(key);
    --growth_[Other(tier)];
  }
  changes_.Stamp(row);
  return row;
}

void TableWriter::Touch(std::byte* row, uint32_t occurrences) const {
  RowMetadata& metadata = MetadataOf(row);
  metadata.count = static_cast<uint16_t>(std::min<uint64_t>(
      uint64_t{metadata.CountAt(decayed_to_, half_life_)} + occurrences,
      kMaxCount));
  metadata.set_last_write(now_);
}

// Where a push leaves a key that has no row, if anywhere.
std::optional<Tier> TableWriter::TierOfNew(size_t index,
                                           std::byte* waiting) const {
  const Retention& retention = terms_.retention;
  if (retention.min_count > 1) {
    const uint64_t before =
        waiting ? MetadataOf(waiting).CountAt(decayed_to_, half_life_) : 0;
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
    // FTRL's l1 could never prune a weight that went on from random noise.
    Step(index, {&row, 1}, StepFrom::kState);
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

void TableWriter::Step(size_t first, FoundRows rows, StepFrom from) {
  std::array<float*, kRowBatch> weights;
  for (size_t i = 0; i < rows.size(); ++i) {
    weights[i] = rows[i] ? WeightsOf(rows[i]) : nullptr;
    if (rows[i] != nullptr) Touch(rows[i], Occurrences(first + i));
  }
  result_.overflowed +=
      StepRows(terms_.optimizer, format_.dim(), {weights.data(), rows.size()},
               write_.values + first * format_.dim(), from,
               {format_.dtype(), &write_.keys[first], noise_});
}

void TableWriter::Overwrite(WriteKind kind, Tier tier, size_t index,
                            std::byte* row) {
  const float* values = write_.values + index * write_.table->WordsFor(kind);
  if (kind == WriteKind::kAssign) {
    Touch(row, 0);
    format_.Reset(row, values, terms_.optimizer);
  } else {
    std::memcpy(row, values, format_.bytes(tier));
    changes_.Stamp(row);
  }
}

}  // namespace sherwood
