#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "core/slot_map.h"
#include "storage/slot/change_notes.h"
#include "storage/slot/mutation.h"
#include "storage/slot/record.h"
#include "storage/slot/slot_history.h"
#include "storage/table/batch_reader.h"

namespace sherwood {

// A load or a replay fails with this, since it cannot turn a key away.
inline absl::Status NoMemoryForRows() {
  return absl::ResourceExhaustedError(
      "there is no memory for the rows: raise --memory-limit");
}

// The unit of locking and ordering. Its lock guards its share of every table,
// and no pointer to a row leaves it. Operations on a single table are in Cell.
// Thread-safe.
//
// `seen` is the caller's last acknowledged write to the slot. If the slot does
// not have that write, the call does nothing and returns DATA_LOSS.
class Slot {
 public:
  // A call has few keys in each slot, so Pull and Apply take up to this many
  // slots, and look all their keys up together. They wait only for the first
  // slot's lock, and stop at one that is busy, so they cannot deadlock.
  static constexpr size_t kMostAtOnce = 16;

  struct Applied {
    Mark mark;
    Skipped skipped;
  };

  // Read and Write are one slot's part in a pull or a write, and its outcome.
  struct Read {
    Slot* slot;
    Mark seen;
    BatchReader::Share share;
    absl::Status status;
    // The rows that were read from the disk. They stay cold until Promote.
    std::vector<ColdHit> cold_hits;
  };
  struct Write {
    // Fails this part with `why`, in place of Apply. A retry of a write that
    // the slot has still gets its answer.
    void Refuse(const absl::Status& why, WriteId id, Now now);

    Slot* slot;
    Mark seen;
    SlotBatch share;
    absl::Status status;
    Applied applied;
  };

  // What a thread needs to apply one write to slot after slot.
  class Writer {
   public:
    // `journal` may be null.
    Writer(const WriteHead& head, Now now, Journal* journal)
        : head_(head),
          now_(now),
          journal_(journal),
          rows_(head.kind, head.tables, /*is_replay=*/false),
          encoder_(head) {}

   private:
    friend Slot;
    const WriteHead head_;
    const Now now_;
    Journal* const journal_;
    BatchWriter rows_;
    RecordEncoder encoder_;
  };

  // A capture that is to begin, and what the table has at that moment.
  struct NewCapture {
    StoredTable& table;
    const SaveIds& ids;
    Capture& capture;
    TableUsage& usage;
    uint64_t* cold_digest = nullptr;  // Only a snapshot sets this.
  };

  // The notes that a follower has taken, and the last write that they cover.
  struct Changes : ChangeNotes::Taken {
    Mark end;
  };

  Slot(uint32_t index, uint64_t epoch) : index_(index), epoch_(epoch) {}

  // A closed slot refuses its callers, and only replays. Each time that it
  // opens, its marks get a new epoch.
  void Close(absl::Status refusal) ABSL_LOCKS_EXCLUDED(mutex_);
  void Open(uint64_t epoch) ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns what a call would fail with, or OK.
  absl::Status Check(Mark seen = {}) const ABSL_LOCKS_EXCLUDED(mutex_);

  // Sets how many writers it remembers. It refuses further ones.
  void LimitWriters(size_t most) ABSL_LOCKS_EXCLUDED(mutex_);

  // Pull and Apply do the first few parts, at least one, and return how many.
  // Readers see all of a slot's part of a write or none. A retry changes
  // nothing, and gets the first answer. A part that has cold rows may be
  // pending.
  static size_t Pull(BatchReader& reader, ColdReads& reads,
                     std::span<Read> parts);
  static size_t Apply(Writer& writer, ColdReads& reads, std::span<Write> parts);

  // Brings rows that a pull has read into memory, as far as memory allows.
  void Promote(std::span<const ColdHit> hits) ABSL_LOCKS_EXCLUDED(mutex_);
  // Finds the keys whose rows are cold, as FindColdHits does.
  absl::Status FindCold(const SlotBatch& batch, TableAt table_at,
                        ColdReads& reads, std::vector<ColdHit>& hits) const
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns the answer that a write first got, or nothing if the slot has yet
  // to apply the write.
  absl::StatusOr<std::optional<Applied>> Recall(WriteId id, Now now, Mark seen)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Applies a mutation from a journal, unless the slot has it already. The
  // mutation lacks the keys that were `turned_away`. Fails with DATA_LOSS if an
  // earlier one is missing.
  absl::Status Replay(const Mutation& mutation, Mark mark,
                      const std::vector<bool>& turned_away, Now now)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Applies a chunk of a slot that is being copied, outside the stream of
  // mutations. It does nothing unless the slot is at `position`.
  absl::Status Overwrite(const Mutation& mutation, uint64_t position)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // A sum over all the tables' rows and waiting keys, which equal copies of the
  // slot agree on, wherever they keep their rows. Writes wait meanwhile.
  struct Digest {
    uint64_t sum;
    uint64_t position;  // The last write that the sum includes.
  };
  Digest DigestOf(std::span<StoredTable* const> tables) const
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Hands a follower the keys that have changed. From its first call on, the
  // slot notes them.
  absl::StatusOr<Changes> TakeChanges(const ChangeNotes::Wanted& wanted)
      ABSL_LOCKS_EXCLUDED(mutex_);

  TableUsage Usage(const StoredTable& table) const ABSL_LOCKS_EXCLUDED(mutex_);

  // Begins the captures at one moment, at which it calls
  // at_that_moment(history). Each must stay in place until it is ended.
  void BeginCaptures(std::span<const NewCapture> captures,
                     absl::FunctionRef<void(const SlotHistory&)> at_that_moment)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void EndCapture(StoredTable& table, Capture& capture)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Makes the table's next save include all its rows in this slot.
  void ForgetChanges(StoredTable& table) ABSL_LOCKS_EXCLUDED(mutex_);

  // Moves the tables' blocks down, until `left_bytes` have been used up.
  void MoveBlocks(std::span<StoredTable* const> tables,
                  const RowMemory::Moves& moves, size_t& left_bytes)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns read(history). No mutation is applied meanwhile.
  template <typename ReadIt>
  auto WithHistory(ReadIt read) const ABSL_LOCKS_EXCLUDED(mutex_) {
    const ReaderLock lock(mutex_);
    return read(history_);
  }
  Mark end() const { return WithHistory(std::mem_fn(&SlotHistory::end)); }
  void SetHistory(SlotHistory history) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  friend class Cell;
  friend class ColdCell;

  absl::StatusOr<std::optional<Applied>> RecallLocked(WriteId id, Now now,
                                                      Mark seen)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Gives a mutation that has changed the rows its place in the stream.
  Mark Commit(Writer& writer, const SlotBatch& batch, const Skipped& skipped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Promotes the batch's cold rows or, for an erase, erases them. BatchWriter
  // can then do the rest. It may be pending.
  absl::Status Warm(const WriteHead& head, const SlotBatch& batch,
                    ColdReads& reads) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Skipped> ReplayRows(const Mutation& mutation, ColdReads& reads)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ReplayLocked(const Mutation& mutation, Mark mark,
                            const std::vector<bool>& turned_away, Now now,
                            ColdReads& reads)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ApplyLocked(const Mutation& mutation, ColdReads& reads,
                           Journal* journal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remember(WriteId id, Mark mark, const Skipped& skipped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckLocked(Mark seen) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const uint32_t index_;
  mutable SharedMutex mutex_;
  uint64_t epoch_ ABSL_GUARDED_BY(mutex_);
  size_t most_writers_ ABSL_GUARDED_BY(mutex_) = kMaxWritersPerSlot;
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  // The slot's first cold row sets this permanently. Until then, no call looks
  // for cold rows.
  bool has_cold_ ABSL_GUARDED_BY(mutex_) = false;
  SlotHistory history_ ABSL_GUARDED_BY(mutex_);
  // The notes are null while there are no followers. Only Commit adds to them,
  // so any other change to rows discards them.
  std::unique_ptr<ChangeNotes> notes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
