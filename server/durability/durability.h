#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "server/durability/data_directory.h"

namespace sherwood {

// Decides when a write may be acknowledged, and when to write a snapshot. It
// has the threads for both. Thread-safe.
class Durability {
 public:
  using Committed = std::function<void(const absl::Status&)>;

  static absl::StatusOr<std::unique_ptr<Durability>> Open(
      FileSystem& files, const DurabilityOptions& options, Shard& shard);

  // For before a write. An error means that it must not be applied.
  absl::Status CheckRoom() const {
    return directory_ ? directory_->CheckRoom() : absl::OkStatus();
  }
  // For before a restore. A log takes what is loaded, and without one a
  // snapshot takes all that there will be.
  absl::Status CheckDiskFor(uint64_t loaded_bytes, uint64_t all_bytes) const {
    return directory_
               ? directory_->CheckDiskFor(log() ? loaded_bytes : all_bytes)
               : absl::OkStatus();
  }

  // Calls `committed`, now or from another thread, once all that has been
  // applied is as durable as the mode promises. Writes that wait share a sync.
  void Commit(Committed committed) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Flush() const {
    return log() ? log()->Flush() : absl::OkStatus();
  }

  // Makes all that has been applied survive a power loss, in any mode.
  absl::Status Persist(const std::stop_token& stop) const;
  uint64_t activity() const { return directory_ ? directory_->activity() : 0; }

  struct Health {
    uint64_t log_bytes;
    uint64_t log_limit_bytes;  // 0 with no log.
    bool log_failing;
    uint64_t snapshot_bytes;
    uint64_t snapshot_failures;
  };
  // Nothing with no data directory. It waits for no disk.
  std::optional<Health> health() const;

  // For after the last write.
  absl::Status Close();

 private:
  explicit Durability(DurabilityOptions options)
      : options_(std::move(options)) {}

  Log* log() const { return directory_ ? directory_->log() : nullptr; }
  void CommitInGroups(const std::stop_token& stop);
  void CompactWhenDue(const std::stop_token& stop);
  uint64_t LogLimitBytes() const;

  const DurabilityOptions options_;
  std::unique_ptr<DataDirectory> directory_;
  std::atomic<uint64_t> snapshot_failures_ = 0;
  Mutex mutex_;
  std::condition_variable_any some_waiting_;
  std::vector<Committed> waiting_ ABSL_GUARDED_BY(mutex_);
  std::jthread committer_;
  std::jthread compactor_;
};

}  // namespace sherwood
