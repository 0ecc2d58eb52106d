#include "server/checkpoints/table_copy.h"

#include "absl/cleanup/cleanup.h"
#include "base/saturating.h"
#include "server/engine/load.h"
#include "server/spill/spill_marks.h"
#include "storage/checkpoint/rows_file.h"

namespace sherwood {
namespace {

// Holds the rows that writes hand to a capture, until its reader's next step.
// The writes cannot wait for that, since the reader needs their slot's lock.
class PreservedRows final : public RowSink {
 public:
  explicit PreservedRows(size_t most_bytes) : most_bytes_(most_bytes) {}

  void Preserve(uint32_t, KeyState key_state, Key key, Bytes row) override {
    const MutexLock lock(mutex_);
    has_overflowed_ |= rows_[kRows].bytes() > most_bytes_;
    if (!has_overflowed_) rows_[key_state].Add(key, row);
  }

  // Fails with OUT_OF_RANGE once it has had to leave rows out.
  absl::StatusOr<RowBatch> Take(KeyState key_state) {
    const MutexLock lock(mutex_);
    if (!has_overflowed_) return std::exchange(rows_[key_state], {});
    return absl::OutOfRangeError(
        "the table is written faster than its cold rows can be copied: copy it "
        "when it is less busy, or raise --memory-limit");
  }

 private:
  const size_t most_bytes_;
  Mutex mutex_;  // Taken last, under a slot's lock.
  std::array<RowBatch, 2> rows_ ABSL_GUARDED_BY(mutex_);
  bool has_overflowed_ ABSL_GUARDED_BY(mutex_) = false;
};

// The table's committed bytes that spilling would not free.
size_t KeptBytes(Shard& shard, const Catalog::Entry& table,
                 KeyState key_state) {
  return key_state == kRows && Spills(shard, table)
             ? UnspillableBytes(*table.rows)
             : table.rows->account(key_state).committed_bytes();
}

absl::Status NoMemoryForCopy(size_t lacking_bytes) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the copy needs ", (lacking_bytes >> 20) + 1,
      " MiB more memory than this server has free: raise --memory-limit, add "
      "shards, or drop a table"));
}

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
  const Demand demand =
      Demand::Of(shard_, draft_->record, CountsOf(shard_, *source_->rows),
                 assignment_->held_slots);
  Demand more = demand;
  for (const KeyState key_state : kKeyStates)
    more.bytes[key_state] -=
        std::min(more.bytes[key_state], KeptBytes(shard_, *draft_, key_state));
  RETURN_IF_ERROR(CheckFits(more));
  RETURN_IF_ERROR(CheckDisk(demand));
  for (const KeyState key_state : kKeyStates)
    claims_.emplace_back(
        AccountOf(shard_.memory(), draft_->record.config.name, key_state),
        demand.bytes[key_state]);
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
  for (const uint32_t slot : assignment_->own_slots) {
    absl::Status copied = CopySlot(slot, writer, done_bytes);
    for (int left = 8; left > 0 && absl::IsOutOfRange(copied); --left)
      copied = CopySlot(slot, writer, done_bytes);
    if (absl::IsOutOfRange(copied))
      return absl::ResourceExhaustedError(copied.message());
    RETURN_IF_ERROR(copied);
  }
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
  // An earlier try may have been cut short.
  for (const KeyState key_state : kKeyStates)
    RETURN_IF_ERROR(writer.EraseIf(index, key_state, [](Key) { return true; }));

  Slot& slot = shard_.slot(index);
  StoredTable& source = *source_->rows;
  // A slot that spills may be larger than memory.
  PreservedRows preserved(Spills(shard_, *source_)
                              ? shard_.memory().limits().reserve_bytes()
                              : SIZE_MAX);
  Capture capture = {&preserved};
  TableUsage usage;
  RETURN_IF_ERROR(slot.Check());
  slot.BeginCaptures({{{source, SaveIds(), capture, usage}}},
                     [](const SlotHistory&) {});
  const absl::Cleanup end = [&] { slot.EndCapture(source, capture); };
  draft_->rows->clock().Set(source.clock().Read());
  counts_[kRows][index] = Spills(shard_, *draft_) ? 0 : usage.rows;
  counts_[kWaiting][index] = usage.waiting_keys;
  ReserveRows(engine_, *draft_->rows, index, counts_);

  for (const KeyState key_state : kKeyStates) {
    while (capture.next_hash[key_state]) {
      RowBatch rows;
      RETURN_IF_ERROR(
          shard_.cell(index, source, key_state).ReadCapture(capture, rows));
      ASSIGN_OR_RETURN(RowBatch handed, preserved.Take(key_state));
      for (const RowBatch& batch : {std::move(rows), std::move(handed)}) {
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
  if (KeptBytes(shard_, *draft_, key_state) > account.claimed_bytes())
    RETURN_IF_ERROR(CheckFits({}));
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

// The copy must stay clear of the limit, near which tables begin to evict. Hot
// rows count as free, down to their floor, since they can be spilled.
absl::Status TableCopy::CheckFits(Demand more) const {
  const RowMemory& memory = shard_.memory();
  size_t bytes = memory.committed_bytes();
  for (const Catalog::Table& table : shard_.catalog().List()) {
    const size_t all = table->rows->account(kRows).committed_bytes();
    const size_t hot = SaturatingSub(all, KeptBytes(shard_, *table, kRows));
    bytes -= std::min(bytes, hot);
    more.hot_bytes += hot;
  }
  bytes += more.MemoryBytes(memory);
  const size_t soft_bytes = memory.limits().soft_bytes;
  const size_t room_bytes = WithinMachine(memory, soft_bytes - soft_bytes / 32);
  return bytes <= room_bytes ? absl::OkStatus()
                             : NoMemoryForCopy(bytes - room_bytes);
}

// Tables also evict once cold rows nearly fill the disk, or their indexes
// nearly fill memory.
absl::Status TableCopy::CheckDisk(Demand demand) const {
  const bool spills = demand.index_bytes > 0;
  for (const Catalog::Table& table : shard_.catalog().List()) {
    if (table->rows != draft_->rows) demand += Demand::Of(shard_, *table);
  }
  if (const size_t most = SpillMarks(shard_.memory()).most_index;
      spills && demand.index_bytes > most)
    return NoMemoryForCopy(demand.index_bytes - most);
  return demand.CheckDisk(shard_, durability_,
                          ColdUsage::kMostLiveShare * ColdUsage::kNearlyFull);
}

}  // namespace sherwood
