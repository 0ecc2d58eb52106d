#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "core/mutex.h"
#include "core/slot_map.h"
#include "storage/slot/mutation.h"
#include "storage/slot/slot_history.h"

namespace sherwood {

// For a load or a replay, which cannot turn a key away.
inline absl::Status NoMemoryForRows() {
  return absl::ResourceExhaustedError(
      "there is no memory for the rows: raise --memory-limit");
}

// The unit of locking and ordering. Its lock guards its share of every table.
// Thread-safe.
//
// `seen` is the caller's last acknowledged write to the slot. If the slot does
// not have that write, the call does nothing and returns DATA_LOSS.
class Slot {
 public:
  struct Applied {
    Mark mark;
    Skipped skipped;
  };

  struct Read {
    const StoredTable* table;
    std::span<const Key> keys;
    bool initial;  // Else a key with no row reads as zeros.
    float* rows;
    bool* found;   // May be null.
    size_t* hits;  // Grows by the keys that had a row. May be null.
  };

  Slot(uint32_t index, uint64_t epoch) : index_(index), epoch_(epoch) {}

  // A closed slot refuses its callers, and only replays. Each opening is a
  // life.
  void Close(absl::Status refusal) ABSL_LOCKS_EXCLUDED(mutex_);
  void Open(uint64_t epoch) ABSL_LOCKS_EXCLUDED(mutex_);

  // How many it remembers. It refuses further ones.
  void LimitWriters(size_t most) ABSL_LOCKS_EXCLUDED(mutex_);

  // Readers see all of the mutation or none. A retry changes nothing, and gets
  // the first answer.
  absl::StatusOr<Applied> Apply(const Mutation& mutation, Mark seen,
                                Journal* journal = nullptr)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // That answer, or nothing if the slot has yet to apply the write.
  absl::StatusOr<std::optional<Applied>> Recall(WriteId id, Now now, Mark seen)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Erases those of `keys` that are in the tier and, by what they are now,
  // `doomed`. To the journal it is an erase like any other. Returns how many.
  using Doomed = absl::FunctionRef<bool(Key, const RowMetadata&)>;
  size_t Evict(StoredTable& table, Tier tier, std::span<const Key> keys,
               Cause cause, Doomed doomed, Journal* journal)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Applies a mutation from a journal, unless the slot has it already. It lacks
  // the keys that were `turned_away`. DATA_LOSS if one before it is missing.
  absl::Status Replay(const Mutation& mutation, Mark mark,
                      const std::vector<bool>& turned_away, Now now)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Changes rows outside the stream, to copy the slot or clear it, if the slot
  // is at `position`.
  absl::Status Overwrite(const Mutation& mutation, uint64_t position)
      ABSL_LOCKS_EXCLUDED(mutex_);

  absl::Status Pull(std::span<const Read> reads, Mark seen) const
      ABSL_LOCKS_EXCLUDED(mutex_);

  absl::Status Scan(const StoredTable& table, std::optional<Key> after,
                    size_t limit, Mark seen, RowPage& page) const
      ABSL_LOCKS_EXCLUDED(mutex_);

  TableUsage Usage(const StoredTable& table) const ABSL_LOCKS_EXCLUDED(mutex_);

  // Return body(history), called under the lock. It must change no row.
  template <typename Body>
  auto Shared(Body body) const ABSL_LOCKS_EXCLUDED(mutex_) {
    const ReaderLock lock(mutex_);
    return body(history_);
  }
  template <typename Body>
  auto Exclusive(Body body) ABSL_LOCKS_EXCLUDED(mutex_) {
    const WriterLock lock(mutex_);
    return body(history_);
  }

 private:
  absl::StatusOr<std::optional<Applied>> RecallLocked(WriteId id, Now now,
                                                      Mark seen)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Applied ApplyNew(const Mutation& mutation, Journal* journal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The only way that rows change.
  Skipped Change(const Mutation& mutation, bool is_replay)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Record(WriteId id, Mark mark, const Skipped& skipped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckHas(Mark seen) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const uint32_t index_;
  mutable SharedMutex mutex_;  // Never held with another slot's.
  uint64_t epoch_ ABSL_GUARDED_BY(mutex_);
  size_t most_writers_ ABSL_GUARDED_BY(mutex_) = kMaxWritersPerSlot;
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  SlotHistory history_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
