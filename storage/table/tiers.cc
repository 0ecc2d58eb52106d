#include "storage/table/tiers.h"

#include <algorithm>

#include "base/status.h"
#include "storage/table/row_finder.h"

namespace sherwood {

absl::Status Tiers::Find(std::span<const Key> keys, ColdReads& reads,
                         std::vector<Entry>& entries) const {
  const auto take = [&](RowSearches<bool> hits, RowSearches<bool> misses) {
    for (const RowSearch<bool>* hit : hits)
      entries.push_back({hit->key, hit->row});
    for (const RowSearch<bool>* miss : misses) {
      if (const ColdRecord* record = FindCold(miss->key, reads))
        entries.push_back({miss->key, RowIn(*record)});
    }
  };
  RowFinder<Wanted::kAll, bool, decltype(take)> finder(take);
  for (const Key key : keys) finder.Add(map_, key);
  finder.Finish();
  return reads.TakeOutcome();
}

absl::Status Tiers::Walk(uint64_t first, uint64_t& last, Step step,
                         ColdReads& reads, std::vector<Entry>& entries) const {
  constexpr size_t kMostColdBytes = 512 << 10;
  constexpr size_t kMostColdRows = 2048;
  constexpr size_t kMostPassedOver = 16384;
  last = std::min(last, map_.keys().StepEnd(first, step.limit));

  std::vector<const ColdRecord*> records;
  if (step.takes_cold && index() != nullptr) {
    const ColdTable& table = table_.cold();
    const std::shared_ptr<const ColdFiles> files = table.files();
    const size_t limit = std::min(
        {step.limit, kMostColdRows, kMostColdBytes / table.record_bytes()});
    size_t seen = 0;
    uint64_t before = first;
    index()->VisitFrom(
        ColdIndex::TagOfHash(first), [&](ColdIndex::Entry entry) {
          const uint64_t hash = ColdIndex::FirstHashOf(ColdIndex::TagOf(entry));
          if (hash > before &&
              (records.size() >= limit || seen >= kMostPassedOver))
            last = std::min(last, hash - 1);
          if (hash > last) return false;
          before = std::max(before, hash);
          ++seen;
          const uint32_t position = ColdIndex::PositionOf(entry);
          if ((*FileWith(*files, position))->ages().spilled_at >= step.since)
            records.push_back(reads.Get(table, position));
          return true;
        });
    RETURN_IF_ERROR(reads.TakeOutcome());
  }

  map_.EntriesIn(first, last, entries);
  for (const ColdRecord* record : records) {
    if (map_.keys().HashOf(record->key) - first <= last - first)
      entries.push_back({record->key, RowIn(*record)});
  }
  return absl::OkStatus();
}

const ColdRecord* Tiers::FindCold(Key key, ColdReads& reads) const {
  if (index() == nullptr) return nullptr;
  const uint32_t tag = ColdIndex::TagOfHash(map_.keys().HashOf(key));
  const ColdRecord* found = nullptr;
  index()->VisitFrom(tag, [&](ColdIndex::Entry entry) {
    if (ColdIndex::TagOf(entry) != tag) return false;
    const ColdRecord* record =
        reads.Get(table_.cold(), ColdIndex::PositionOf(entry));
    if (record != nullptr && record->key == key) found = record;
    return found == nullptr;
  });
  return found;
}

bool Tiers::IsLive(const ColdRecord& record) const {
  return index() != nullptr && index()->Has(EntryFor(record.key, record.place));
}

ColdRow Tiers::CopyOut(Key key, Row row, std::span<std::byte> bytes) const {
  RowMap::Joined joined;
  std::ranges::copy(map_.BytesOf(row, joined), bytes.begin());
  MetadataOf(bytes.data()).generation = 0;
  return {key, share_.changes.Widen(row.metadata().generation), 0, bytes};
}

bool Tiers::Spill(const ColdRow& copy, ColdPlace place) {
  const Row row = map_.Find(copy.key);
  if (!row ||
      share_.changes.Widen(row.metadata().generation) != copy.generation)
    return false;
  RowMetadata metadata = row.metadata();
  metadata.generation = 0;
  RowMap::Joined joined;
  constexpr size_t kSkipped = sizeof(metadata);
  if (std::memcmp(&metadata, copy.bytes.data(), kSkipped) != 0 ||
      std::memcmp(&map_.BytesOf(row, joined)[kSkipped], &copy.bytes[kSkipped],
                  copy.bytes.size() - kSkipped) != 0 ||
      !ChangeIndex([&](ColdIndex& index) {
        return index.Insert(EntryFor(copy.key, place));
      }))
    return false;
  share_.cold->digest += copy.digest;
  share_.changes.BeforeSpill(map_, copy.key, row);
  map_.Erase(copy.key);
  return true;
}

bool Tiers::Relocate(const ColdRecord& record, ColdPlace place) {
  return IsLive(record) && ChangeIndex([&](ColdIndex& index) {
           if (!index.Insert(EntryFor(record.key, place))) return false;
           index.Erase(EntryFor(record.key, record.place));
           --record.place.file->notes().live;
           return true;
         });
}

bool Tiers::Promote(const ColdRecord& record) {
  if (!IsLive(record)) return true;
  const Row row = map_.Insert(record.key);
  if (!row) return false;
  map_.SetBytes(row, RowIn(record).head);
  share_.changes.NotePromoted(map_, record.key, row);
  Remove(record);
  return true;
}

void Tiers::EraseCold(const ColdRecord& record) {
  if (!IsLive(record)) return;
  share_.changes.BeforeColdErase(map_, record.key, RowIn(record));
  Remove(record);
  share_.changes.NoteErased(record.key, share_.key_count());
  --table_.size(kRows);
}

void Tiers::ClearCold() {
  if (index() == nullptr) return;
  const std::shared_ptr<const ColdFiles> files = table_.cold().files();
  index()->VisitFrom(0, [&](ColdIndex::Entry entry) {
    --(*FileWith(*files, ColdIndex::PositionOf(entry)))->notes().live;
    return true;
  });
  table_.size(kRows) -= index()->size();
  share_.changes.BreakSaves();
  share_.cold->digest = 0;
  ChangeIndex([](ColdIndex& index) {
    index.Clear();
    return true;
  });
}

bool Tiers::LoadIndex(ColdIndex::Entries entries) {
  if (entries.empty() ||
      std::ranges::adjacent_find(entries, std::greater_equal()) !=
          entries.end() ||
      ColdIndex::TagOf(entries.back()) >> ColdIndex::kTagBits != 0)
    return false;
  const std::shared_ptr<const ColdFiles> files = table_.cold().files();
  for (const ColdIndex::Entry entry : entries) {
    const auto* file = FileWith(*files, ColdIndex::PositionOf(entry));
    if (file == nullptr) return false;
    ++(*file)->notes().live;
  }
  table_.size(kRows) += entries.size();
  return ChangeIndex(
      [&](ColdIndex& index) { return index.InsertAll(entries); });
}

// A renumbering may have come since the record was last looked at.
Row Tiers::RowIn(const ColdRecord& record) const {
  std::byte* const head = record.bytes.data();
  MetadataOf(head).generation = share_.changes.Narrow(record.generation);
  return {head, reinterpret_cast<float*>(head + map_.layout().state_offset)};
}

StoredTable::ColdShare& Tiers::cold() {
  if (share_.cold == nullptr)
    share_.cold =
        std::make_unique<StoredTable::ColdShare>(table_.account(kRows));
  return *share_.cold;
}

// Returns change(index), and adds what that has done to the table's totals.
template <typename Change>
bool Tiers::ChangeIndex(Change change) {
  ColdIndex& index = cold().index;
  const size_t size = index.size(), bytes = index.bytes();
  const bool result = change(index);
  ColdTable::Counters& counters = table_.cold().counters();
  if (index.size() != size) counters.rows += index.size() - size;
  if (index.bytes() != bytes) counters.index_bytes += index.bytes() - bytes;
  return result;
}

void Tiers::Remove(const ColdRecord& record) {
  ChangeIndex([&](ColdIndex& index) {
    index.Erase(EntryFor(record.key, record.place));
    return true;
  });
  share_.cold->digest -= record.digest;
  --record.place.file->notes().live;
}

}  // namespace sherwood
