#include "storage/slot/slot.h"

#include <array>
#include <utility>

#include "core/status.h"
#include "storage/table/row_finder.h"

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

// The caller holds the slot's lock, exclusively.
Skipped ReplayRows(const Mutation& mutation) {
  Skipped skipped;
  BatchWriter(mutation.head.kind, mutation.head.tables, /*is_replay=*/true)
      .Write({{{mutation.batch, &skipped}}});
  return skipped;
}

}  // namespace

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

size_t Slot::Pull(BatchReader& reader,
                  std::span<Read> parts) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const SlotLocks<std::shared_lock<std::shared_mutex>> locks(
      parts, [](const Read& part) -> auto& { return part.slot->mutex_; });
  std::array<BatchReader::Share, kMostAtOnce> shares;
  size_t count = 0;
  for (Read& part : parts.first(locks.size())) {
    part.status = part.slot->CheckLocked(part.seen);
    if (part.status.ok()) shares[count++] = part.share;
  }
  reader.Read(std::span(shares).first(count));
  return locks.size();
}

size_t Slot::Apply(Writer& writer,
                   std::span<Write> parts) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const SlotLocks<std::unique_lock<std::shared_mutex>> locks(
      parts, [](const Write& part) -> auto& { return part.slot->mutex_; });
  std::array<BatchWriter::Share, kMostAtOnce> shares;
  std::array<Write*, kMostAtOnce> fresh;
  size_t count = 0;
  for (Write& part : parts.first(locks.size())) {
    auto before = part.slot->RecallLocked(writer.id_, writer.now_, part.seen);
    if (!before.ok()) {
      part.status = before.status();
    } else if (std::optional<Applied>& applied = *before) {
      part.applied = *std::move(applied);
    } else {
      shares[count] = {part.share, &part.applied.skipped};
      fresh[count++] = &part;
    }
  }
  writer.rows_.Write(std::span(shares).first(count));
  for (Write* part : std::span(fresh).first(count))
    part->applied.mark =
        part->slot->Commit(writer, part->share, part->applied.skipped);
  return locks.size();
}

void Slot::ApplyLocked(const Mutation& mutation, Journal* journal) {
  Writer writer(mutation.head, {}, journal);
  Skipped skipped;
  writer.rows_.Write({{{mutation.batch, &skipped}}});
  Commit(writer, mutation.batch, skipped);
}

Mark Slot::Commit(Writer& writer, const SlotBatch& batch,
                  const Skipped& skipped) {
  const Mark mark = {epoch_, history_.end().position + 1};
  Remember(writer.id_, mark, skipped);
  if (notes_ != nullptr) {
    notes_->Add(writer.tables_, batch);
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
  const WriterLock lock(mutex_);
  const uint64_t position = history_.end().position;
  if (mark.position <= position) return absl::OkStatus();
  if (mark.position > position + 1) {
    return absl::DataLossError(absl::StrCat("slot ", index_, "'s mutations ",
                                            position + 1, " to ",
                                            mark.position - 1, " are missing"));
  }

  notes_ = nullptr;
  const Skipped skipped = ReplayRows(mutation);
  if (!skipped.turned_away.empty()) return NoMemoryForRows();
  history_.seen_writes.ForgetOld(now);
  Remember(mutation.head.id, mark, {skipped.overflowed, turned_away});
  return absl::OkStatus();
}

absl::Status Slot::Overwrite(const Mutation& mutation, uint64_t position) {
  const WriterLock lock(mutex_);
  if (position != history_.end().position) return absl::OkStatus();
  notes_ = nullptr;
  return ReplayRows(mutation).turned_away.empty() ? absl::OkStatus()
                                                  : NoMemoryForRows();
}

void Slot::Remember(WriteId id, Mark mark, const Skipped& skipped) {
  if (id.writer != 0) history_.seen_writes.Record(id, skipped);
  history_.Advance(mark);
}

absl::Status Slot::Scan(const StoredTable& table, std::optional<Key> after,
                        uint64_t last_hash, size_t limit, Mark seen,
                        RowPage& page) const {
  const ReaderLock lock(mutex_);
  RETURN_IF_ERROR(CheckLocked(seen));
  const RowMap& map = table.shares_[index_].maps[kRows];
  CopyLocked(table, map.keys().KeysAfter(after, limit, last_hash), page);
  return absl::OkStatus();
}

absl::Status Slot::Copy(const StoredTable& table, std::span<const Key> keys,
                        Mark seen, RowPage& page) const {
  const ReaderLock lock(mutex_);
  RETURN_IF_ERROR(CheckLocked(seen));
  CopyLocked(table, keys, page);
  return absl::OkStatus();
}

void Slot::CopyLocked(const StoredTable& table, std::span<const Key> keys,
                      RowPage& page) const {
  const RowFormat& format = table.format();
  const uint64_t now = table.clock_.ticks();
  page.rows.resize((page.keys.size() + keys.size()) * format.dim());
  const RowMap& map = table.shares_[index_].maps[kRows];
  const auto add = [&](Key key, Row row) {
    format.GetWeights(row.head, &page.rows[page.keys.size() * format.dim()]);
    page.keys.push_back(key);
    page.counts.push_back(row.metadata().count);
    if (page.ages) page.ages->push_back(SecondsOf(row.metadata().AgeAt(now)));
    if (page.states)
      page.states->insert(page.states->end(), row.state,
                          row.state + format.state_words());
  };
  if (page.states) {
    FindRows<Wanted::kAll>(map, keys, add);
  } else {
    FindRows<Wanted::kWeights>(map, keys, add);
  }
  page.rows.resize(page.keys.size() * format.dim());
}

uint64_t Slot::ReadAll(
    std::span<StoredTable* const> tables,
    absl::FunctionRef<void(const StoredTable&, const RowBatch&)> visit) const {
  const ReaderLock lock(mutex_);
  RowBatch rows;
  for (const StoredTable* table : tables) {
    for (const RowMap& map : table->shares_[index_].maps) {
      for (std::optional<uint64_t> hash = 0; hash; rows.Clear()) {
        hash = map.CopyFrom(*hash, rows, [](RowMetadata) { return true; });
        if (!rows.keys.empty()) visit(*table, rows);
      }
    }
  }
  return history_.end().position;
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
  }
  at_that_moment(history_);
}

void Slot::EndCapture(StoredTable& table, Capture& capture) {
  const WriterLock lock(mutex_);
  table.shares_[index_].changes.End(capture);
}

void Slot::ForgetChanges(StoredTable& table) {
  const WriterLock lock(mutex_);
  table.shares_[index_].changes.Forget();
}

void Slot::MoveBlocks(std::span<StoredTable* const> tables,
                      const RowMemory::Moves& moves, size_t& left_bytes) {
  const WriterLock lock(mutex_);
  for (StoredTable* table : tables) {
    for (RowMap& map : table->shares_[index_].maps) map.Move(moves, left_bytes);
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
