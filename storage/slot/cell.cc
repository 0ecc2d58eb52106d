#include "storage/slot/cell.h"

#include <algorithm>

#include "storage/table/row_finder.h"

namespace sherwood {

Cell::Occupancy Cell::occupancy() const {
  const ReaderLock lock(slot_.mutex_);
  return {map_.size(), map_.capacity(), map_.bytes()};
}

Cell::Need Cell::Measure(WriteKind kind, const TableWrite& write,
                         const SlotBatch& batch, bool is_over) const {
  const ReaderLock lock(slot_.mutex_);
  Need need = {{map_.size(), map_.capacity(), map_.bytes()}, batch.keys.size()};
  if (is_over || need.size + need.added > need.capacity) {
    need.added = BatchWriter::CountNew(kind, write, batch)[key_state_];
    need.growth_bytes = map_.GrowthFor(need.size + need.added);
  }
  return need;
}

bool Cell::Has(Key key) const {
  const ReaderLock lock(slot_.mutex_);
  return bool{map_.Find(key)};
}

void Cell::ReadRow(Key key, RowBatch& rows) const {
  const ReaderLock lock(slot_.mutex_);
  RowMap::Joined joined;
  if (const Row row = map_.Find(key)) rows.Add(key, map_.BytesOf(row, joined));
}

std::vector<Key> Cell::KeysAfter(std::optional<Key> after, size_t limit) const {
  const ReaderLock lock(slot_.mutex_);
  return map_.keys().KeysAfter(after, limit);
}

HashRange Cell::ReadMetadata(uint64_t hash, From from,
                             std::vector<KeyMetadata>& entries) const {
  const ReaderLock lock(slot_.mutex_);
  const HashRange range = map_.keys().RangeAt(hash);
  std::vector<RowMap::Entry> rows;
  rows.reserve(range.size);
  map_.EntriesFrom(from == kMapsStart ? range.first : hash, SIZE_MAX, rows);
  for (const auto& [key, row] : rows) entries.push_back({key, row.metadata()});
  return range;
}

Mark Cell::ReadRows(std::optional<uint64_t>& hash, RowBatch& rows) const {
  const ReaderLock lock(slot_.mutex_);
  if (hash) hash = map_.CopyFrom(*hash, rows, [](RowMetadata) { return true; });
  return slot_.history_.end();
}

void Cell::ReadCapture(Capture& capture, RowBatch& rows) const {
  const ReaderLock lock(slot_.mutex_);
  if (std::optional<uint64_t>& hash = capture.next_hash[key_state_])
    hash = map_.CopyFrom(*hash, rows, [&](RowMetadata metadata) {
      return capture.Wants(metadata);
    });
}

std::optional<uint64_t> Cell::NextCrowded(std::span<const Key>& keys) const {
  const ReaderLock lock(slot_.mutex_);
  const RowMap& rows = table_.shares_[slot_.index_].maps[kRows];
  const auto crowded = std::ranges::find_if(
      keys, [&](Key key) { return map_.IsCrowded(key) && !rows.Find(key); });
  if (crowded == keys.end()) return std::nullopt;
  keys = {crowded + 1, keys.end()};
  return map_.keys().HashOf(*crowded);
}

size_t Cell::Evict(std::span<const Key> keys, Cause cause, Doomed doomed,
                   Journal* journal) const {
  if (keys.empty()) return 0;
  std::vector<Key> victims;
  victims.reserve(keys.size());
  const WriterLock lock(slot_.mutex_);
  if (!slot_.refusal_.ok()) return 0;
  FindRows<Wanted::kMetadata>(map_, keys, [&](Key key, Row row) {
    if (doomed(key, row.metadata())) victims.push_back(key);
  });
  if (victims.empty()) return 0;
  TableWrite write(WriteKind::kErase, table_);
  write.makes_room = cause == Cause::kMemory || cause == Cause::kMaxRows;
  slot_.ApplyLocked(
      LoneMutation(WriteKind::kErase, write, slot_.index_, victims).get(),
      journal);
  table_.NoteChange();
  table_.counters().evicted[key_state_][static_cast<size_t>(cause)] +=
      victims.size();
  return victims.size();
}

void Cell::Reserve(size_t keys, size_t ceiling) const {
  const WriterLock lock(slot_.mutex_);
  map_.Reserve(keys, ceiling);
}

void Cell::Compact() const {
  for (std::optional<uint64_t> hash = 0; hash;) {
    const WriterLock lock(slot_.mutex_);
    hash = map_.Compact(*hash);
  }
}

}  // namespace sherwood
