#include "storage/slot/cell.h"

#include <algorithm>

#include "base/status.h"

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

absl::Status Cell::ReadRows(std::span<const Key> keys, RowBatch& rows) const {
  return Find(keys, {}, [&](Entries found) { AddTo(rows, found); });
}

absl::StatusOr<std::vector<Key>> Cell::KeysAfter(std::optional<Key> after,
                                                 size_t limit) const {
  std::vector<Key> keys;
  RETURN_IF_ERROR(
      VisitAfter(after, UINT64_MAX, limit, {}, [&](Entries entries) {
        for (const RowMap::Entry& entry : entries) keys.push_back(entry.key);
      }));
  return keys;
}

absl::Status Cell::Scan(std::optional<Key> after, uint64_t last_hash,
                        size_t limit, Mark seen, RowPage& page) const {
  return VisitAfter(after, last_hash, limit, seen,
                    [&](Entries entries) { AddTo(page, entries); });
}

absl::Status Cell::Copy(std::span<const Key> keys, Mark seen,
                        RowPage& page) const {
  return Find(keys, seen, [&](Entries found) { AddTo(page, found); });
}

HashRange Cell::ReadMapAt(uint64_t hash,
                          std::vector<KeyMetadata>& entries) const {
  const ReaderLock lock(slot_.mutex_);
  const HashRange range = map_.keys().RangeAt(hash);
  std::vector<RowMap::Entry> rows;
  rows.reserve(range.size);
  map_.EntriesFrom(range.first, SIZE_MAX, rows);
  AddTo(entries, rows);
  return range;
}

std::optional<uint64_t> Cell::ReadHotFrom(
    uint64_t hash, size_t limit, std::vector<KeyMetadata>& entries) const {
  const ReaderLock lock(slot_.mutex_);
  std::vector<RowMap::Entry> rows;
  const std::optional<uint64_t> next = map_.EntriesFrom(hash, limit, rows);
  AddTo(entries, rows);
  return next;
}

absl::Status Cell::ReadMetadata(std::optional<uint64_t>& hash, ColdReads& reads,
                                std::vector<KeyMetadata>& entries) const {
  return Step(hash, UINT64_MAX, {SIZE_MAX}, {}, reads,
              [&](Entries found) { AddTo(entries, found); });
}

absl::StatusOr<Mark> Cell::ReadRows(std::optional<uint64_t>& hash,
                                    RowBatch& rows) const {
  if (!hash) return slot_.end();
  ColdReads reads;
  Mark end;
  RETURN_IF_ERROR(Step(hash, UINT64_MAX, {RowsInAStep()}, {}, reads,
                       [&](Entries entries) ABSL_NO_THREAD_SAFETY_ANALYSIS {
                         AddTo(rows, entries);
                         end = slot_.history_.end();
                       }));
  return end;
}

absl::Status Cell::ReadCapture(Capture& capture, RowBatch& rows) const {
  ColdReads reads;
  bool is_broken = false;
  RETURN_IF_ERROR(Step(capture.next_hash[key_state_], UINT64_MAX,
                       {RowsInAStep(), !capture.is_snapshot, capture.since}, {},
                       reads, [&](Entries entries) {
                         AddTo(rows, entries, &capture);
                         is_broken = capture.is_broken;
                       }));
  if (!is_broken) return absl::OkStatus();
  return absl::UnavailableError(
      "a slot has left the server before its cold rows were read");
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

absl::StatusOr<size_t> Cell::Evict(std::span<const Key> keys, Cause cause,
                                   Doomed doomed, ColdReads& reads,
                                   Journal* journal) const {
  if (keys.empty()) return 0;
  TableWrite write(WriteKind::kErase, table_);
  write.makes_room = cause == Cause::kMemory || cause == Cause::kMaxRows;
  std::vector<Key> victims;
  RETURN_IF_ERROR(reads.Retry([&] {
    victims.clear();
    std::vector<RowMap::Entry> found;
    const WriterLock lock(slot_.mutex_);
    if (!slot_.refusal_.ok()) return absl::OkStatus();
    RETURN_IF_ERROR(tiers().Find(keys, reads, found));
    for (const auto& [key, row] : found) {
      if (doomed(key, row.metadata())) victims.push_back(key);
    }
    if (victims.empty()) return absl::OkStatus();
    return slot_.ApplyLocked(
        LoneMutation(WriteKind::kErase, write, slot_.index_, victims).get(),
        reads, journal);
  }));
  if (victims.empty()) return 0;
  table_.NoteChange();
  table_.counters().evicted[key_state_][static_cast<size_t>(cause)] +=
      victims.size();
  return victims.size();
}

// A row may be spilled and promoted between steps, and so pass the cursor.
void Cell::Clear() const {
  constexpr size_t kKeysInAStep = 4096;
  const TableWrite erase(WriteKind::kErase, table_);
  for (uint64_t hash = 0;;) {
    const WriterLock lock(slot_.mutex_);
    tiers().ClearCold();
    if (map_.size() == 0) return;
    std::vector<Key> keys;
    hash = map_.keys()
               .VisitFrom(hash, kKeysInAStep,
                          [&](Key key, std::byte*) { keys.push_back(key); })
               .value_or(0);
    // Erasing what is in memory cannot fail.
    ColdReads reads;
    slot_
        .ReplayRows(
            LoneMutation(WriteKind::kErase, erase, slot_.index_, keys).get(),
            reads)
        .IgnoreError();
  }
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

absl::Status Cell::Find(std::span<const Key> keys, std::optional<Mark> seen,
                        Visit visit) const {
  ColdReads reads;
  return reads.Retry([&] {
    std::vector<RowMap::Entry> found;
    const ReaderLock lock(slot_.mutex_);
    if (seen) RETURN_IF_ERROR(slot_.CheckLocked(*seen));
    RETURN_IF_ERROR(tiers().Find(keys, reads, found));
    visit(found);
    return absl::OkStatus();
  });
}

// The cursor moves under the lock, since writes compare their keys with a
// capture's.
absl::Status Cell::Step(std::optional<uint64_t>& hash, uint64_t last_hash,
                        Tiers::Step step, std::optional<Mark> seen,
                        ColdReads& reads, Visit visit) const {
  if (!hash) return absl::OkStatus();
  const uint64_t first = *hash;
  uint64_t last = last_hash;
  return reads.Retry([&] {
    std::vector<RowMap::Entry> entries;
    const ReaderLock lock(slot_.mutex_);
    if (seen) RETURN_IF_ERROR(slot_.CheckLocked(*seen));
    RETURN_IF_ERROR(tiers().Walk(first, last, step, reads, entries));
    visit(entries);
    hash = last < last_hash ? HashAfter(last) : std::nullopt;
    return absl::OkStatus();
  });
}

absl::Status Cell::VisitAfter(std::optional<Key> after, uint64_t last_hash,
                              size_t limit, std::optional<Mark> seen,
                              Visit visit) const {
  const auto hash_of = [&](const RowMap::Entry& entry) {
    return map_.keys().HashOf(entry.key);
  };
  std::optional<uint64_t> hash = after ? HashAfter(hash_of({*after})) : 0;
  if (hash > last_hash) return absl::OkStatus();
  while (hash && limit > 0) {
    // A few more than are wanted, so that one step is mostly enough.
    const size_t most = std::max(limit, limit + limit / 16 + 16);
    ColdReads reads;
    RETURN_IF_ERROR(
        Step(hash, last_hash, {most}, seen, reads, [&](Entries entries) {
          std::ranges::sort(entries, {}, hash_of);
          entries = entries.first(std::min(limit, entries.size()));
          limit -= entries.size();
          visit(entries);
        }));
  }
  return absl::OkStatus();
}

size_t Cell::RowsInAStep() const {
  return (256 << 10) / map_.layout().row_bytes;
}

void Cell::AddTo(RowBatch& rows, Entries entries,
                 const Capture* capture) const {
  RowMap::Joined joined;
  map_.ForEach(entries, Wanted::kAll, [&](Key key, Row row) {
    if (capture == nullptr || capture->Wants(row.metadata()))
      rows.Add(key, map_.BytesOf(row, joined));
  });
}

void Cell::AddTo(std::vector<KeyMetadata>& all, Entries entries) const {
  map_.ForEach(entries, Wanted::kMetadata,
               [&](Key key, Row row) { all.push_back({key, row.metadata()}); });
}

void Cell::AddTo(RowPage& page, Entries entries) const {
  const RowFormat& format = table_.format();
  const uint64_t now = table_.clock().ticks();
  page.rows.resize((page.keys.size() + entries.size()) * format.dim());
  map_.ForEach(entries, page.states ? Wanted::kAll : Wanted::kWeights,
               [&](Key key, Row row) {
                 format.GetWeights(row.head,
                                   &page.rows[page.keys.size() * format.dim()]);
                 page.keys.push_back(key);
                 page.counts.push_back(row.metadata().count);
                 if (page.ages)
                   page.ages->push_back(SecondsOf(row.metadata().AgeAt(now)));
                 if (page.states)
                   page.states->insert(page.states->end(), row.state,
                                       row.state + format.state_words());
               });
}

}  // namespace sherwood
