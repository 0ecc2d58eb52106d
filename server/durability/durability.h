#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/status.h"
#include "server/durability/data_directory.h"
#include "server/replication/replication.h"

namespace sherwood {

// Decides when a write may be acknowledged, and when to write a snapshot. It
// has the threads for both, and for syncing the log. Thread-safe.
class Durability {
 public:
  using Committed = std::function<void(const absl::Status&)>;

  static absl::StatusOr<std::unique_ptr<Durability>> Open(
      FileSystem& files, const DurabilityOptions& options, Engine& engine);

  // Call this before a write, with the arguments of DiskRoom::Admit. After an
  // error, the write must not be applied.
  absl::Status CheckRoom(uint64_t bytes, bool removes_rows) const {
    if (replication_ != nullptr) RETURN_IF_ERROR(replication_->CheckRoom());
    return directory_ ? directory_->CheckRoom(bytes, removes_rows)
                      : absl::OkStatus();
  }
  // Call this before records from another server are logged.
  bool HasDiskFor(uint64_t bytes) const {
    return log() == nullptr ||
           directory_->room().Admit(bytes, /*removes_rows=*/false).ok();
  }
  bool IsDiskFull() const { return directory_ && directory_->room().IsFull(); }
  // The most bytes of rows that the disk could keep.
  uint64_t DiskForRows() const {
    return directory_ ? directory_->DiskForRows() : UINT64_MAX;
  }
  // Checks that the disk has room for a restore or a copy, after which a
  // snapshot and the files of cold rows will have these sizes.
  absl::Status CheckDiskFor(uint64_t bytes, uint64_t cold_bytes) const {
    return directory_ ? directory_->CheckDiskFor(bytes, cold_bytes)
                      : absl::OkStatus();
  }
  // A load calls this before each of its writes. It waits while snapshots are
  // making room.
  absl::Status AwaitDisk(uint64_t bytes, const std::stop_token& stop) const;

  // Calls `committed`, now or from another thread, once all that has been
  // applied is as durable as the mode promises. Writes that wait share a sync.
  void Commit(Committed committed) ABSL_LOCKS_EXCLUDED(mutex_);
  // This overload also waits until every copy has the write.
  void Commit(const Written& written, Committed committed);

  // Flushes, and waits a moment for every copy to have all that the shard's own
  // slots do. `map_epoch` was read before the writes that matter.
  absl::Status AwaitCopies(uint64_t map_epoch) const;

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
  // Returns nothing if there is no data directory. It waits for no disk.
  std::optional<Health> health() const;

  // Calls `body` while no snapshot is under way. A slot's positions may go back
  // only there, so that the log that follows a snapshot is never of an earlier
  // stream than the snapshot.
  void BetweenSnapshots(absl::FunctionRef<void()> body) const {
    directory_ ? directory_->BetweenSnapshots(body) : body();
  }

  Log* log() const { return directory_ ? directory_->log() : nullptr; }
  // Call this before serving.
  void set_replication(Replication* replication) { replication_ = replication; }

  // Call this after the last write.
  absl::Status Close();

 private:
  Durability(DurabilityOptions options, Shard& shard)
      : options_(std::move(options)), shard_(shard) {}

  void CommitInGroups(const std::stop_token& stop);
  void CompactWhenDue(const std::stop_token& stop);
  void SyncEverySecond(const std::stop_token& stop);
  bool SnapshotFits(const DiskRoom::Measure& disk) const;
  uint64_t LogLimitBytes(uint64_t spare_bytes) const;

  const DurabilityOptions options_;
  Shard& shard_;
  Replication* replication_ = nullptr;
  std::unique_ptr<DataDirectory> directory_;
  std::atomic<uint64_t> log_limit_bytes_ = 0;
  std::atomic<uint64_t> snapshot_failures_ = 0;
  Mutex mutex_;
  std::condition_variable_any some_waiting_;
  std::vector<Committed> waiting_ ABSL_GUARDED_BY(mutex_);
  std::jthread committer_;
  std::jthread syncer_;
  std::jthread compactor_;
};

}  // namespace sherwood
