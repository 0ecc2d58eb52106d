#include "storage/slot/slot.h"

#include <utility>

#include "core/status.h"

namespace sherwood {
namespace {

void CopyOut(const Slot::Read& read, size_t first, FoundRows rows) {
  const RowFormat& format = read.table->format();
  size_t hits = 0;
  for (size_t index = first; const std::byte* row : rows) {
    float* out = read.rows + index * format.dim();
    if (row != nullptr) {
      format.GetWeights(row, out);
      ++hits;
    } else if (read.initial) {
      format.GetInitialWeights(read.keys[index], out);
    } else {
      std::fill_n(out, format.dim(), 0);
    }
    if (read.found != nullptr) read.found[index] = row != nullptr;
    ++index;
  }
  if (read.hits != nullptr) *read.hits += hits;
}

void Count(const TableWriter::Result& result, TableCounters& counters) {
  if (result.admitted > 0) counters.admitted += result.admitted;
  if (result.deferred > 0) counters.deferred += result.deferred;
  if (result.overflowed > 0) counters.overflowed += result.overflowed;
  if (!result.turned_away.empty())
    counters.turned_away += result.turned_away.size();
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

void Slot::LimitWriters(size_t most) {
  const WriterLock lock(mutex_);
  most_writers_ = most;
}

absl::StatusOr<Slot::Applied> Slot::Apply(const Mutation& mutation, Mark seen,
                                          Journal* journal) {
  const WriterLock lock(mutex_);
  ASSIGN_OR_RETURN(std::optional<Applied> before,
                   RecallLocked(mutation.id, mutation.time, seen));
  return before ? *std::move(before) : ApplyNew(mutation, journal);
}

absl::StatusOr<std::optional<Slot::Applied>> Slot::Recall(WriteId id, Now now,
                                                          Mark seen) {
  const WriterLock lock(mutex_);
  return RecallLocked(id, now, seen);
}

size_t Slot::Evict(StoredTable& table, Tier tier, std::span<const Key> keys,
                   Cause cause, Doomed doomed, Journal* journal) {
  std::vector<Key> victims;
  victims.reserve(keys.size());
  const WriterLock lock(mutex_);
  if (!refusal_.ok()) return 0;
  RowFinder::ForBatches({&table.map(index_, tier), keys, sizeof(RowMetadata)},
                        [&](size_t index, FoundRows rows) {
                          for (std::byte* row : rows) {
                            const Key key = keys[index++];
                            if (row != nullptr && doomed(key, MetadataOf(row)))
                              victims.push_back(key);
                          }
                        });
  if (victims.empty()) return 0;
  const Terms terms = {.makes_room =
                           cause == Cause::kMemory || cause == Cause::kMaxRows};
  const TableWrite part = {&table, &terms, victims};
  ApplyNew({.kind = WriteKind::kErase, .parts = {&part, 1}}, journal);
  table.NoteChange();
  table.counters().evicted[tier][static_cast<size_t>(cause)] += victims.size();
  return victims.size();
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

  const Skipped skipped = Change(mutation, /*is_replay=*/true);
  if (!skipped.turned_away.empty()) return NoMemoryForRows();
  history_.seen_writes.ForgetOld(now);
  Record(mutation.id, mark, {skipped.overflowed, turned_away});
  return absl::OkStatus();
}

absl::Status Slot::Overwrite(const Mutation& mutation, uint64_t position) {
  const WriterLock lock(mutex_);
  if (position != history_.end().position) return absl::OkStatus();
  return Change(mutation, /*is_replay=*/true).turned_away.empty()
             ? absl::OkStatus()
             : NoMemoryForRows();
}

absl::StatusOr<std::optional<Slot::Applied>> Slot::RecallLocked(WriteId id,
                                                                Now now,
                                                                Mark seen) {
  RETURN_IF_ERROR(CheckHas(seen));
  if (id.writer == 0) return std::nullopt;
  ASSIGN_OR_RETURN(std::optional<Skipped> before,
                   history_.seen_writes.Check(id, now, most_writers_));
  if (!before) return std::nullopt;
  return Applied{history_.end(), *std::move(before)};
}

Slot::Applied Slot::ApplyNew(const Mutation& mutation, Journal* journal) {
  Applied applied = {{epoch_, history_.end().position + 1},
                     Change(mutation, /*is_replay=*/false)};
  Record(mutation.id, applied.mark, applied.skipped);
  if (journal != nullptr)
    journal->Append(index_, applied.mark, mutation, applied.skipped);
  return applied;
}

Skipped Slot::Change(const Mutation& mutation, bool is_replay) {
  Skipped skipped;
  // Where each part's keys start among all, once some are turned away.
  std::vector<size_t> firsts;
  const auto note = [&](const TableWrite& part,
                        const TableWriter::Result& result) {
    if (!is_replay) Count(result, part.table->counters());
    skipped.overflowed += result.overflowed;
    if (result.turned_away.empty()) return;
    if (firsts.empty()) {
      firsts.push_back(0);
      for (const TableWrite& each : mutation.parts)
        firsts.push_back(firsts.back() + each.keys.size());
      skipped.turned_away.resize(firsts.back());
    }
    const size_t first = firsts[&part - mutation.parts.data()];
    for (const uint32_t index : result.turned_away)
      skipped.turned_away[first + index] = true;
  };
  TableWriter::Apply(mutation.kind, index_, mutation.parts, note);
  return skipped;
}

void Slot::Record(WriteId id, Mark mark, const Skipped& skipped) {
  if (id.writer != 0) history_.seen_writes.Record(id, skipped);
  history_.Advance(mark);
}

absl::Status Slot::Pull(std::span<const Read> reads, Mark seen) const {
  const ReaderLock lock(mutex_);
  RETURN_IF_ERROR(CheckHas(seen));
  const auto search_of = [&](const Read& read) -> Search {
    return {&read.table->map(index_), read.keys,
            read.table->format().state_offset()};
  };
  RowFinder::ForBatches(reads, search_of, CopyOut);
  return absl::OkStatus();
}

absl::Status Slot::Scan(const StoredTable& table, std::optional<Key> after,
                        size_t limit, Mark seen, RowPage& page) const {
  const ReaderLock lock(mutex_);
  RETURN_IF_ERROR(CheckHas(seen));
  table.Scan(index_, after, limit, page);
  return absl::OkStatus();
}

TableUsage Slot::Usage(const StoredTable& table) const {
  const ReaderLock lock(mutex_);
  return table.Usage(index_);
}

absl::Status Slot::CheckHas(Mark seen) const {
  if (!refusal_.ok() || history_.Has(seen)) return refusal_;
  return absl::DataLossError(
      "the server has restarted, and lost writes that it had acknowledged");
}

}  // namespace sherwood
