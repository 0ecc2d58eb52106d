#include "storage/slot/slot.h"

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

Skipped ChangePart(uint32_t slot, const Mutation& mutation,
                   const Mutation::Part& part) {
  const auto time_s = static_cast<uint32_t>(mutation.time_us / 1'000'000);
  StoredTable& table = *part.table;
  switch (mutation.kind) {
    case WriteKind::kPush:
      return table.Push(slot, part.keys, part.values, part.counts,
                        *part.optimizer, time_s);
    case WriteKind::kAssign:
      return table.Assign(slot, part.keys, part.values, *part.optimizer,
                          time_s);
    case WriteKind::kLoad:
      return table.Load(slot, part.keys, part.values);
    case WriteKind::kErase:
      table.Erase(slot, part.keys);
  }
  return {};
}

}  // namespace

absl::StatusOr<Slot::Applied> Slot::Apply(const Mutation& mutation, Mark seen,
                                          Journal* journal) {
  const WriterLock lock(mutex_);
  RETURN_IF_ERROR(CheckHas(seen));
  if (mutation.id.writer != 0) {
    ASSIGN_OR_RETURN(const std::optional<Skipped> before,
                     history_.seen_writes.Check(mutation.id, mutation.time_us));
    if (before) return Applied{history_.end(), *before};
  }
  const Mark mark = {epoch_, history_.end().position + 1};
  if (journal != nullptr) journal->Append(index_, mark, mutation);
  return Applied{mark, Change(mutation, mark, /*is_replay=*/false)};
}

absl::Status Slot::Replay(const Mutation& mutation, Mark mark) {
  const WriterLock lock(mutex_);
  const uint64_t position = history_.end().position;
  if (mark.position <= position) return absl::OkStatus();
  if (mark.position > position + 1) {
    return absl::DataLossError(absl::StrCat("slot ", index_, "'s mutations ",
                                            position + 1, " to ",
                                            mark.position - 1, " are missing"));
  }
  return Change(mutation, mark, /*is_replay=*/true).turned_away == 0
             ? absl::OkStatus()
             : absl::ResourceExhaustedError("there is no memory for the rows");
}

Skipped Slot::Change(const Mutation& mutation, Mark mark, bool is_replay) {
  Skipped skipped;
  ForParts(index_, mutation.parts, [&](const Mutation::Part& part) {
    const Skipped own = ChangePart(index_, mutation, part);
    skipped += own;
    if (is_replay || own.overflowed + own.turned_away == 0) return;
    part.table->counters().overflowed += own.overflowed;
    part.table->counters().turned_away += own.turned_away;
  });
  if (mutation.id.writer != 0)
    history_.seen_writes.Record(mutation.id, skipped);
  history_.Advance(mark);
  return skipped;
}

absl::Status Slot::Pull(std::span<const Read> reads, bool training,
                        Mark seen) const {
  const ReaderLock lock(mutex_);
  RETURN_IF_ERROR(CheckHas(seen));
  ForParts(index_, reads, [&](const Read& read) {
    const size_t hits =
        read.table->Pull(index_, read.keys, training, read.rows, read.found);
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
  if (history_.Has(seen)) return absl::OkStatus();
  return absl::DataLossError(
      "the server has restarted, and lost writes that it had acknowledged");
}

}  // namespace sherwood
