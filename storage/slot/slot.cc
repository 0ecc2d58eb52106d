#include "storage/slot/slot.h"

#include <array>
#include <utility>

#include "base/status.h"
#include "storage/table/tiers.h"

namespace sherwood {
namespace {

// Holds the locks of the first part's slot, and of those after it that are
// free.
template <typename Lock>
class SlotLocks {
 public:
  template <typename Part, typename MutexOf>
  SlotLocks(std::span<Part> parts, MutexOf mutex_of) {
    locks_[0] = Lock(mutex_of(parts[0]));
    for (; size_ < std::min(parts.size(), locks_.size()); ++size_) {
      locks_[size_] = Lock(mutex_of(parts[size_]), std::try_to_lock);
      if (!locks_[size_]) break;
    }
  }

  size_t size() const { return size_; }

 private:
  std::array<Lock, Slot::kMostAtOnce> locks_;
  size_t size_ = 1;
};

}  // namespace

void Slot::Write::Refuse(const absl::Status& why, WriteId id, Now now) {
  absl::StatusOr<std::optional<Applied>> before = slot->Recall(id, now, seen);
  status = before.ok() && !*before ? why : before.status();
  if (status.ok()) applied = std::move(*before).value_or(Applied());
}

void Slot::Close(absl::Status refusal) {
  const WriterLock lock(mutex_);
  refusal_ = std::move(refusal);
}

void Slot::Open(uint64_t epoch) {
  const WriterLock lock(mutex_);
  refusal_ = absl::OkStatus();
  epoch_ = epoch;
}

absl::Status Slot::Check(Mark seen) const {
  const ReaderLock lock(mutex_);
  return CheckLocked(seen);
}

void Slot::LimitWriters(size_t most) {
  const WriterLock lock(mutex_);
  most_writers_ = most;
}

size_t Slot::Pull(BatchReader& reader, ColdReads& reads,
                  std::span<Read> parts) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const SlotLocks<std::shared_lock<std::shared_mutex>> locks(
      parts, [](const Read& part) -> auto& { return part.slot->mutex_; });
  std::array<BatchReader::Share, kMostAtOnce> shares;
  size_t count = 0;
  for (Read& part : parts.first(locks.size())) {
    part.status = part.slot->CheckLocked(part.seen);
    if (part.status.ok() && part.slot->has_cold_)
      part.status = FindColdHits(
          part.share.slot, part.share.keys, part.share.tables,
          std::bind_front(&BatchReader::table, &reader), reads, part.cold_hits);
    if (part.status.ok()) shares[count++] = part.share;
  }
  reader.Read(std::span(shares).first(count));
  for (const Read& part : parts.first(locks.size())) {
    if (part.status.ok() && !part.cold_hits.empty())
      reader.ReadCold(part.share, part.cold_hits);
  }
  return locks.size();
}

void Slot::Promote(std::span<const ColdHit> hits) {
  const WriterLock lock(mutex_);
  for (const auto& [table, record, index] : hits)
    Tiers(*table, index_).Promote(*record);
}

absl::Status Slot::FindCold(const SlotBatch& batch, TableAt table_at,
                            ColdReads& reads,
                            std::vector<ColdHit>& hits) const {
  const ReaderLock lock(mutex_);
  if (!has_cold_) return absl::OkStatus();
  return FindColdHits(index_, batch.keys, batch.tables, table_at, reads, hits);
}

absl::Status Slot::Warm(const WriteHead& head, const SlotBatch& batch,
                        ColdReads& reads) {
  if (!has_cold_) return absl::OkStatus();
  std::vector<ColdHit> hits;
  RETURN_IF_ERROR(FindColdHits(
      index_, batch.keys, batch.tables,
      [&](TableIndex table) { return head.tables[table].table; }, reads, hits));
  for (const auto& [table, record, index] : hits) {
    if (Tiers tiers(*table, index_); head.kind == WriteKind::kErase) {
      tiers.EraseCold(*record);
    } else if (!tiers.Promote(*record)) {
      return NoMemoryForRows();
    }
  }
  return absl::OkStatus();
}

size_t Slot::Apply(Writer& writer, ColdReads& reads,
                   std::span<Write> parts) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const SlotLocks<std::unique_lock<std::shared_mutex>> locks(
      parts, [](const Write& part) -> auto& { return part.slot->mutex_; });
  std::array<BatchWriter::Share, kMostAtOnce> shares;
  std::array<Write*, kMostAtOnce> fresh;
  size_t count = 0;
  for (Write& part : parts.first(locks.size())) {
    auto before =
        part.slot->RecallLocked(writer.head_.id, writer.now_, part.seen);
    part.status = before.status();
    if (!part.status.ok()) continue;
    if (std::optional<Applied>& applied = *before) {
      part.applied = *std::move(applied);
      continue;
    }
    part.status = part.slot->Warm(writer.head_, part.share, reads);
    if (!part.status.ok()) continue;
    shares[count] = {part.share, &part.applied.skipped};
    fresh[count++] = &part;
  }
  writer.rows_.Write(std::span(shares).first(count));
  for (Write* part : std::span(fresh).first(count))
    part->applied.mark =
        part->slot->Commit(writer, part->share, part->applied.skipped);
  return locks.size();
}

absl::Status Slot::ApplyLocked(const Mutation& mutation, ColdReads& reads,
                               Journal* journal) {
  RETURN_IF_ERROR(Warm(mutation.head, mutation.batch, reads));
  Writer writer(mutation.head, {}, journal);
  Skipped skipped;
  writer.rows_.Write({{{mutation.batch, &skipped}}});
  Commit(writer, mutation.batch, skipped);
  return absl::OkStatus();
}

Mark Slot::Commit(Writer& writer, const SlotBatch& batch,
                  const Skipped& skipped) {
  const Mark mark = {epoch_, history_.end().position + 1};
  Remember(writer.head_.id, mark, skipped);
  if (notes_ != nullptr) {
    notes_->Add(writer.head_.tables, batch);
    if (!notes_->has_followers()) notes_ = nullptr;
  }
  if (writer.journal_ != nullptr && writer.journal_->Wants(index_))
    writer.journal_->Append(index_, mark.position,
                            writer.encoder_.Encode(mark, batch, skipped));
  return mark;
}

absl::StatusOr<std::optional<Slot::Applied>> Slot::Recall(WriteId id, Now now,
                                                          Mark seen) {
  const WriterLock lock(mutex_);
  return RecallLocked(id, now, seen);
}

absl::StatusOr<std::optional<Slot::Applied>> Slot::RecallLocked(WriteId id,
                                                                Now now,
                                                                Mark seen) {
  RETURN_IF_ERROR(CheckLocked(seen));
  if (id.writer == 0) return std::nullopt;
  ASSIGN_OR_RETURN(std::optional<Skipped> before,
                   history_.seen_writes.Check(id, now, most_writers_));
  if (!before) return std::nullopt;
  return Applied{history_.end(), *std::move(before)};
}

absl::Status Slot::Replay(const Mutation& mutation, Mark mark,
                          const std::vector<bool>& turned_away, Now now) {
  ColdReads reads;
  return reads.Retry([&] {
    const WriterLock lock(mutex_);
    return ReplayLocked(mutation, mark, turned_away, now, reads);
  });
}

absl::Status Slot::ReplayLocked(const Mutation& mutation, Mark mark,
                                const std::vector<bool>& turned_away, Now now,
                                ColdReads& reads) {
  const uint64_t position = history_.end().position;
  if (mark.position <= position) return absl::OkStatus();
  if (mark.position > position + 1) {
    return absl::DataLossError(absl::StrCat("slot ", index_, "'s mutations ",
                                            position + 1, " to ",
                                            mark.position - 1, " are missing"));
  }

  ASSIGN_OR_RETURN(const Skipped skipped, ReplayRows(mutation, reads));
  history_.seen_writes.ForgetOld(now);
  Remember(mutation.head.id, mark, {skipped.overflowed, turned_away});
  return absl::OkStatus();
}

absl::Status Slot::Overwrite(const Mutation& mutation, uint64_t position) {
  ColdReads reads;
  return reads.Retry([&] {
    const WriterLock lock(mutex_);
    return position == history_.end().position
               ? ReplayRows(mutation, reads).status()
               : absl::OkStatus();
  });
}

absl::StatusOr<Skipped> Slot::ReplayRows(const Mutation& mutation,
                                         ColdReads& reads) {
  RETURN_IF_ERROR(Warm(mutation.head, mutation.batch, reads));
  notes_ = nullptr;
  Skipped skipped;
  BatchWriter(mutation.head.kind, mutation.head.tables, /*is_replay=*/true)
      .Write({{{mutation.batch, &skipped}}});
  if (!skipped.turned_away.empty()) return NoMemoryForRows();
  return skipped;
}

void Slot::Remember(WriteId id, Mark mark, const Skipped& skipped) {
  if (id.writer != 0) history_.seen_writes.Record(id, skipped);
  history_.Advance(mark);
}

Slot::Digest Slot::DigestOf(std::span<StoredTable* const> tables) const {
  const ReaderLock lock(mutex_);
  Digest digest = {0, history_.end().position};
  std::vector<RowMap::Entry> entries;
  for (StoredTable* table : tables) {
    const StoredTable::Share& share = table->shares_[index_];
    uint64_t sum = share.cold != nullptr ? share.cold->digest : 0;
    for (const KeyState key_state : kKeyStates) {
      const Tiers tiers(*table, index_, key_state);
      std::vector<std::byte> bytes(table->format().bytes(key_state));
      for (std::optional<uint64_t> hash = 0; hash; entries.clear()) {
        hash = tiers.map().EntriesFrom(*hash, SIZE_MAX, entries);
        tiers.map().ForEach(entries, Wanted::kAll, [&](Key key, Row row) {
          sum += RowDigest(key, tiers.CopyOut(key, row, bytes).bytes);
        });
      }
    }
    digest.sum += Mix64(sum ^ table->id());
  }
  return digest;
}

absl::StatusOr<Slot::Changes> Slot::TakeChanges(
    const ChangeNotes::Wanted& wanted) {
  const WriterLock lock(mutex_);
  RETURN_IF_ERROR(refusal_);
  if (notes_ == nullptr) notes_ = std::make_unique<ChangeNotes>();
  return Changes{notes_->Take(wanted), history_.end()};
}

TableUsage Slot::Usage(const StoredTable& table) const {
  const ReaderLock lock(mutex_);
  return table.shares_[index_].Usage();
}

void Slot::BeginCaptures(
    std::span<const NewCapture> captures,
    absl::FunctionRef<void(const SlotHistory&)> at_that_moment) {
  const WriterLock lock(mutex_);
  for (const NewCapture& each : captures) {
    StoredTable::Share& share = each.table.shares_[index_];
    each.usage = share.Usage();
    share.changes.Begin(share.maps, each.ids, each.capture);
    if (!each.capture.is_snapshot || share.cold == nullptr) continue;
    *each.cold_digest = share.cold->digest;
    share.cold->index.BeginCapture(std::bind_front(
        &RowSink::PreserveIndex, each.capture.sink, each.capture.tag, index_));
  }
  at_that_moment(history_);
}

void Slot::EndCapture(StoredTable& table, Capture& capture) {
  const WriterLock lock(mutex_);
  StoredTable::Share& share = table.shares_[index_];
  share.changes.End(capture);
  if (capture.is_snapshot && share.cold != nullptr)
    share.cold->index.EndCapture();
}

void Slot::ForgetChanges(StoredTable& table) {
  const WriterLock lock(mutex_);
  table.shares_[index_].changes.Forget();
}

void Slot::MoveBlocks(std::span<StoredTable* const> tables,
                      const RowMemory::Moves& moves, size_t& left_bytes) {
  const WriterLock lock(mutex_);
  for (StoredTable* table : tables) {
    StoredTable::Share& share = table->shares_[index_];
    for (RowMap& map : share.maps) map.Move(moves, left_bytes);
    if (share.cold != nullptr) share.cold->index.Move(moves, left_bytes);
  }
}

void Slot::SetHistory(SlotHistory history) {
  const WriterLock lock(mutex_);
  history_ = std::move(history);
  notes_ = nullptr;
}

absl::Status Slot::CheckLocked(Mark seen) const {
  if (!refusal_.ok() || history_.Has(seen)) return refusal_;
  return absl::DataLossError(
      "the server has restarted, and lost writes that it had acknowledged");
}

}  // namespace sherwood
