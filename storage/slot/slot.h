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
    float* rows;
    bool* found;   // May be null.
    size_t* hits;  // Grows by the keys that had a row. May be null.
  };

  Slot(uint32_t index, uint64_t epoch) : index_(index), epoch_(epoch) {}

  // The only way that rows change. Readers see all of the mutation or none. A
  // retry changes nothing, and gets the first answer.
  absl::StatusOr<Applied> Apply(const Mutation& mutation, Mark seen,
                                Journal* journal = nullptr)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Applies a mutation from a journal, unless the slot has it already.
  // DATA_LOSS if one before it is missing.
  absl::Status Replay(const Mutation& mutation, Mark mark)
      ABSL_LOCKS_EXCLUDED(mutex_);

  absl::Status Pull(std::span<const Read> reads, bool training, Mark seen) const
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
  Skipped Change(const Mutation& mutation, Mark mark, bool is_replay)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckHas(Mark seen) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const uint32_t index_;
  const uint64_t epoch_;
  mutable SharedMutex mutex_;  // Never held with another slot's.
  SlotHistory history_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
