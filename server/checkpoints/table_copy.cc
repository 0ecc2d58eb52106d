#include "server/checkpoints/table_copy.h"

#include "absl/cleanup/cleanup.h"
#include "server/checkpoints/key_counts.h"
#include "server/engine/load.h"

namespace sherwood {
namespace {

// Holds the rows that writes hand to a capture, until its reader's next step.
class PreservedRows final : public RowSink {
 public:
  void Preserve(uint32_t, KeyState key_state, Key key, Bytes row) override {
    const MutexLock lock(mutex_);
    rows_[key_state].Add(key, row);
  }

  RowBatch Take(KeyState key_state) {
    const MutexLock lock(mutex_);
    return std::exchange(rows_[key_state], {});
  }

 private:
  Mutex mutex_;  // Taken last, under a slot's lock.
  std::array<RowBatch, 2> rows_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

TableCopy::TableCopy(Engine& engine, const Durability& durability,
                     Catalog::Table source, Catalog::Table draft,
                     std::shared_ptr<const SlotAssignment> assignment)
    : engine_(engine),
      shard_(engine.shard()),
      durability_(durability),
      source_(std::move(source)),
      draft_(std::move(draft)),
      assignment_(std::move(assignment)),
      converter_(source_->record.config, draft_->record.config),
      counts_(NoKeys(shard_)) {}

absl::Status TableCopy::Claim() {
  RowMemory& memory = shard_.memory();
  const KeyCounts counts = CountsOf(shard_, *source_->rows);
  Sizes bytes = {};
  size_t more_bytes = 0;
  for (const KeyState key_state : kKeyStates) {
    bytes[key_state] = LeastBytesIn(memory, draft_->record, key_state,
                                    counts[key_state], assignment_->held_slots);
    const uint64_t own = draft_->rows->account(key_state).committed_bytes();
    more_bytes += bytes[key_state] - std::min(own, bytes[key_state]);
  }
  RETURN_IF_ERROR(CheckFits(more_bytes));
  RETURN_IF_ERROR(CheckDisk(counts));
  for (const KeyState key_state : kKeyStates)
    claims_.emplace_back(
        AccountOf(memory, draft_->record.config.name, key_state),
        bytes[key_state]);
  return absl::OkStatus();
}

absl::StatusOr<TaskProgress> TableCopy::Poll() {
  if (!task_)
    task_.emplace(FileBytes(source_->rows->format(), shard_.Usage(*source_)),
                  std::bind_front(&TableCopy::Run, this));
  ASSIGN_OR_RETURN(TaskProgress progress, task_->Poll());
  progress.done_bytes = std::min(progress.done_bytes, progress.total_bytes);
  progress.activity = activity_ + durability_.activity();
  return progress;
}

absl::Status TableCopy::Run(const std::stop_token& stop,
                            std::atomic<uint64_t>& done_bytes) {
  LoadWriter writer(engine_, durability_, draft_, map_epoch(), activity_, stop);
  for (const uint32_t slot : assignment_->own_slots)
    RETURN_IF_ERROR(CopySlot(slot, writer, done_bytes));
  if (draft_->record.config.retention.max_rows !=
      source_->record.config.retention.max_rows)
    draft_->rows->may_be_over().Set();
  RETURN_IF_ERROR(durability_.Persist(stop));
  RETURN_IF_ERROR(durability_.AwaitCopies(map_epoch()));
  if (shard_.is_elastic()) return absl::OkStatus();
  return shard_.catalog().SetLoading(draft_->record.id, {.available = true});
}

absl::Status TableCopy::CopySlot(uint32_t index, LoadWriter& writer,
                                 std::atomic<uint64_t>& done_bytes) {
  // A restart, or a new slot map, may have cut an earlier try short.
  for (const KeyState key_state : kKeyStates)
    RETURN_IF_ERROR(writer.EraseIf(index, key_state, [](Key) { return true; }));

  Slot& slot = shard_.slot(index);
  StoredTable& source = *source_->rows;
  PreservedRows preserved;
  Capture capture = {&preserved};
  TableUsage usage;
  RETURN_IF_ERROR(slot.Check());
  slot.BeginCaptures({{{source, SaveIds(), capture, usage}}},
                     [](const SlotHistory&) {});
  const absl::Cleanup end = [&] { slot.EndCapture(source, capture); };
  draft_->rows->clock().Set(source.clock().Read());
  counts_[kRows][index] = usage.rows;
  counts_[kWaiting][index] = usage.waiting_keys;
  ReserveRows(engine_, *draft_->rows, index, counts_);

  for (const KeyState key_state : kKeyStates) {
    while (capture.next_hash[key_state]) {
      RowBatch rows;
      RETURN_IF_ERROR(
          shard_.cell(index, source, key_state).ReadCapture(capture, rows));
      for (const RowBatch& batch :
           {std::move(rows), preserved.Take(key_state)}) {
        RETURN_IF_ERROR(Write(key_state, batch, writer));
        done_bytes += batch.bytes();
      }
    }
  }
  return absl::OkStatus();
}

absl::Status TableCopy::Write(KeyState key_state, const RowBatch& rows,
                              LoadWriter& writer) {
  RETURN_IF_ERROR(CheckSource());
  // The source may have grown since the claim.
  const RowMemory::Account& account = draft_->rows->account(key_state);
  if (account.used_bytes() > account.claimed_bytes())
    RETURN_IF_ERROR(CheckFits(0));
  if (key_state == kWaiting)
    return writer.Apply(kWaiting, rows.keys, rows.rows);
  ASSIGN_OR_RETURN(const Bytes converted, converter_.Convert(rows));
  return writer.Apply(kRows, rows.keys, converted);
}

absl::Status TableCopy::CheckSource() const {
  const TableRecord& record = source_->record;
  const absl::StatusOr<Catalog::Table> now = shard_.catalog().Find(record.id);
  if (now.ok() && (*now)->record.origin.restore_id == record.origin.restore_id)
    return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(
      "table '", record.config.name, "' was dropped or restored meanwhile"));
}

// Near the limit, tables begin to evict.
absl::Status TableCopy::CheckFits(size_t more_bytes) const {
  const RowMemory& memory = shard_.memory();
  const size_t soft_bytes = memory.limits().soft_bytes;
  const size_t room_bytes = WithinMachine(memory, soft_bytes - soft_bytes / 32);
  const size_t bytes = memory.committed_bytes() + more_bytes;
  if (bytes <= room_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the copy needs ", ((bytes - room_bytes) >> 20) + 1,
      " MiB more memory than this server has free: raise --memory-limit, add "
      "shards, or drop a table"));
}

absl::Status TableCopy::CheckDisk(const KeyCounts& counts) const {
  uint64_t bytes = FileBytesOf(draft_->record.config, counts);
  for (const Catalog::Table& table : shard_.catalog().List()) {
    if (table->rows != draft_->rows)
      bytes +=
          FileBytesOf(table->record.config, CountsOf(shard_, *table->rows));
  }
  return durability_.CheckDiskFor(bytes);
}

}  // namespace sherwood
