#include "storage/slot/cold_cell.h"

#include "storage/table/row_finder.h"
#include "storage/table/tiers.h"

namespace sherwood {

void ColdCell::SurveyHot(
    uint64_t first, uint64_t last,
    absl::FunctionRef<void(Key, uint64_t, RowMetadata)> visit) const {
  std::vector<RowMap::Entry> entries;
  for (std::optional<uint64_t> hash = first; hash && *hash <= last;
       entries.clear()) {
    const ReaderLock lock(slot_.mutex_);
    const RowMap& map = table_.shares_[slot_.index_].maps[kRows];
    const uint64_t end = std::min(last, map.keys().StepEnd(*hash, SIZE_MAX));
    map.EntriesIn(*hash, end, entries);
    map.ForEach(entries, Wanted::kMetadata, [&](Key key, Row row) {
      visit(key, map.keys().HashOf(key), row.metadata());
    });
    hash = HashAfter(end);
  }
}

void ColdCell::CopyOut(std::span<const Key> keys, std::span<std::byte>& room,
                       std::vector<ColdRow>& rows) const {
  const size_t first = rows.size();
  {
    const ReaderLock lock(slot_.mutex_);
    const Tiers tiers(table_, slot_.index_);
    FindRows<Wanted::kAll>(tiers.map(), keys, [&](Key key, Row row) {
      rows.push_back(tiers.CopyOut(key, row, room.first(table_.row_bytes())));
      room = room.subspan(table_.row_bytes());
    });
  }
  for (ColdRow& row : std::span(rows).subspan(first))
    row.digest = RowDigest(row.key, row.bytes);
}

void ColdCell::Spill(std::span<const ColdRow> rows,
                     std::span<const ColdPlace> places) const {
  const WriterLock lock(slot_.mutex_);
  slot_.has_cold_ = true;
  Tiers tiers(table_, slot_.index_);
  size_t spilled = 0;
  tiers.ForEachKey(
      rows.size(), [&](size_t i) { return rows[i].key; },
      [&](size_t i) {
        if (tiers.Spill(rows[i], places[i])) {
          ++spilled;
        } else {
          --places[i].file->notes().live;
        }
      });
  table_.cold().counters().spilled_rows += spilled;
}

void ColdCell::Relocate(Records records,
                        std::span<const ColdPlace> places) const {
  const WriterLock lock(slot_.mutex_);
  Tiers tiers(table_, slot_.index_);
  for (size_t i = 0; i < records.size(); ++i) {
    if (!tiers.Relocate(*records[i], places[i])) --places[i].file->notes().live;
  }
}

void ColdCell::FindLive(Records records,
                        std::vector<const ColdRecord*>& live) const {
  const ReaderLock lock(slot_.mutex_);
  const Tiers tiers(table_, slot_.index_);
  tiers.ForEachKey(
      records.size(), [&](size_t i) { return records[i]->key; },
      [&](size_t i) {
        if (tiers.IsLive(*records[i])) live.push_back(records[i]);
      });
}

void ColdCell::Promote(Records records) const {
  const WriterLock lock(slot_.mutex_);
  Tiers tiers(table_, slot_.index_);
  for (const ColdRecord* record : records) tiers.Promote(*record);
}

void ColdCell::ReadIndex(Capture& capture,
                         std::vector<ColdIndex::Entry>& entries) const {
  const ReaderLock lock(slot_.mutex_);
  const auto& cold = table_.shares_[slot_.index_].cold;
  std::optional<uint32_t>& tag = capture.next_tag;
  tag = cold != nullptr && tag ? cold->index.ReadCapture(*tag, entries)
                               : std::nullopt;
}

bool ColdCell::LoadIndex(ColdIndex::Entries entries) const {
  const WriterLock lock(slot_.mutex_);
  slot_.has_cold_ = true;
  return Tiers(table_, slot_.index_).LoadIndex(entries);
}

void ColdCell::LoadDigest(uint64_t digest) const {
  const WriterLock lock(slot_.mutex_);
  Tiers(table_, slot_.index_).set_cold_digest(digest);
}

}  // namespace sherwood
