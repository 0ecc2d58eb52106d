#pragma once

#include <deque>
#include <functional>
#include <map>
#include <thread>

#include "base/mutex.h"
#include "base/timed_condition.h"
#include "server/slots/row_sorter.h"

namespace sherwood {

// Holds the rows that writes hand to a capture, while a thread of its own puts
// them in the file. So no write touches that file, and one waits only while the
// spool is full. Thread-safe.
class RowSpool final : public RowSink {
 public:
  using OnStall = std::function<void(const absl::Status&)>;
  struct Limits {
    size_t most_bytes;
    size_t sorted_bytes;  // This much more may wait in a RowSorter.
  };
  static constexpr std::chrono::seconds kPatience{3};

  // With `on_stall`, a write waits at most kPatience for a disk that takes
  // nothing. The spool then gives up, and calls that with the error.
  RowSpool(RowsWriter& writer, Limits limits, OnStall on_stall);

  void Preserve(uint32_t tag, KeyState key_state, Key key, Bytes row) override
      ABSL_LOCKS_EXCLUDED(mutex_);

  void PreserveIndex(uint32_t tag, uint32_t slot,
                     ColdIndex::Entries entries) override
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Drops what it has, and all that comes. It waits for nothing.
  void GiveUp(const absl::Status& why) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status status() ABSL_LOCKS_EXCLUDED(mutex_);

  // Call this after the last row. It returns once all are in the file.
  absl::Status Finish() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Bundle {
    std::map<std::pair<uint32_t, KeyState>, RowBatch> batches;
    std::map<uint32_t, ColdRuns> runs;
    size_t bytes = 0;
  };

  // Returns false if the spool has given up.
  bool AwaitRoom(MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteAdded(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Seal() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Drain(const std::stop_token& stop) ABSL_LOCKS_EXCLUDED(mutex_);
  void GiveUpLocked(const absl::Status& why)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  RowsWriter& writer_;
  RowSorter sorter_;  // The thread owns it while bytes are waiting.
  const size_t most_bytes_;
  const OnStall on_stall_;
  Mutex mutex_;  // Taken last, under a slot's lock.
  std::condition_variable_any has_full_;
  TimedCondition drained_;
  Bundle filling_ ABSL_GUARDED_BY(mutex_);
  std::deque<Bundle> full_ ABSL_GUARDED_BY(mutex_);
  // The size of the full bundles, and of the one that is being written.
  size_t waiting_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace sherwood
