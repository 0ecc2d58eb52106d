#include "storage/slot/slot.h"

#include <utility>

#include "core/status.h"

namespace sherwood {
namespace {

// Calls visit(part) for each part, with the next few tables' keys on their way
// to the cache: a call over many tables has only a few keys for each map.
template <typename Part, typename Visit>
void ForParts(uint32_t slot, std::span<const Part> parts, Visit visit) {
  constexpr size_t kKeysAhead = 8;
  size_t next = 1;
  size_t keys_ahead = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) keys_ahead -= parts[i].keys.size();
    for (; next < parts.size() && (keys_ahead < kKeysAhead || next == i + 1);
         ++next) {
      parts[next].table->Prefetch(slot, parts[next].keys);
      keys_ahead += parts[next].keys.size();
    }
    visit(parts[i]);
  }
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

absl::StatusOr<Slot::Applied> Slot::Apply(const Mutation& mutation, Mark seen,
                                          Journal* journal) {
  const WriterLock lock(mutex_);
  ASSIGN_OR_RETURN(std::optional<Applied> before,
                   RecallLocked(mutation.id, mutation.time_us, seen));
  return before ? *std::move(before) : ApplyNew(mutation, journal);
}

absl::StatusOr<std::optional<Slot::Applied>> Slot::Recall(WriteId id,
                                                          uint64_t now_us,
                                                          Mark seen) {
  const WriterLock lock(mutex_);
  return RecallLocked(id, now_us, seen);
}

size_t Slot::Evict(StoredTable& table, Tier tier, std::span<const Key> keys,
                   Doomed doomed, Journal* journal) {
  std::vector<Key> victims;
  victims.reserve(keys.size());
  const WriterLock lock(mutex_);
  if (!refusal_.ok()) return 0;
  table.map(index_, tier)
      .ForBatches(keys, sizeof(RowMetadata),
                  [&](size_t index, std::span<std::byte* const> rows) {
                    for (std::byte* row : rows) {
                      const Key key = keys[index++];
                      if (row != nullptr && doomed(key, MetadataOf(row)))
                        victims.push_back(key);
                    }
                  });
  if (victims.empty()) return 0;
  const Terms terms;
  const TableWrite part = {&table, &terms, victims};
  ApplyNew({.kind = WriteKind::kErase, .parts = {&part, 1}}, journal);
  return victims.size();
}

absl::Status Slot::Replay(const Mutation& mutation, Mark mark,
                          const std::vector<bool>& turned_away) {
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
                                                                uint64_t now_us,
                                                                Mark seen) {
  RETURN_IF_ERROR(CheckHas(seen));
  if (id.writer == 0) return std::nullopt;
  ASSIGN_OR_RETURN(std::optional<Skipped> before,
                   history_.seen_writes.Check(id, now_us));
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
  size_t keys = 0;
  ForParts(index_, mutation.parts, [&](const TableWrite& part) {
    const TableWriter::Result result =
        TableWriter::Apply(mutation.kind, index_, part);
    if (!is_replay) Count(result, part.table->counters());
    skipped.overflowed += result.overflowed;
    const size_t first = std::exchange(keys, keys + part.keys.size());
    if (!result.turned_away.empty() || !skipped.turned_away.empty())
      skipped.turned_away.resize(keys);
    for (const uint32_t index : result.turned_away)
      skipped.turned_away[first + index] = true;
  });
  return skipped;
}

void Slot::Record(WriteId id, Mark mark, const Skipped& skipped) {
  if (id.writer != 0) history_.seen_writes.Record(id, skipped);
  history_.Advance(mark);
}

absl::Status Slot::Pull(std::span<const Read> reads, Mark seen) const {
  const ReaderLock lock(mutex_);
  RETURN_IF_ERROR(CheckHas(seen));
  ForParts(index_, reads, [&](const Read& read) {
    const size_t hits = read.table->Pull(index_, read.keys, read.initial,
                                         read.rows, read.found);
    if (read.hits != nullptr) *read.hits += hits;
  });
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
