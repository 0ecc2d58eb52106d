#pragma once

#include <atomic>
#include <memory>
#include <stop_token>
#include <string>

#include "server/durability/disk_room.h"
#include "server/durability/options.h"
#include "server/engine/engine.h"
#include "server/spill/cleaner.h"
#include "storage/log/log.h"

namespace sherwood {

// One server's own files: its catalog, its last snapshot, the log since, and
// its cold rows. Snapshot N is followed by the log's segments from N on.
// Thread-safe.
class DataDirectory {
 public:
  // Locks the directory, recovers into a new shard, and from then on hears of
  // its changes. It takes whatever is there, whichever mode wrote it.
  static absl::StatusOr<std::unique_ptr<DataDirectory>> Open(
      FileSystem& files, const DurabilityOptions& options, Engine& engine);

  // Recovers into a new shard as Open does, but changes no file, now or later.
  static absl::Status Read(FileSystem& files, const std::string& path,
                           Engine& engine);

  ~DataDirectory() { engine_.spiller().Stop(); }

  Log* log() const { return log_.get(); }  // Null if there is no log.

  // Writes a snapshot if any row has changed, and removes what that outdates.
  absl::Status Compact(const std::stop_token& stop) ABSL_LOCKS_EXCLUDED(mutex_);

  void BetweenSnapshots(absl::FunctionRef<void()> body)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    body();
  }

  // Call this before a write, with the arguments of DiskRoom::Admit. After an
  // error, the write must not be applied.
  absl::Status CheckRoom(uint64_t bytes, bool removes_rows);
  // Durability explains these two methods.
  absl::Status CheckDiskFor(uint64_t bytes, uint64_t cold_bytes) const;
  uint64_t DiskForRows() const;
  DiskRoom& room() { return room_; }

  // Syncs the log or, without one, writes a snapshot.
  absl::Status Persist(const std::stop_token& stop) ABSL_LOCKS_EXCLUDED(mutex_);
  // Call this after the last write.
  absl::Status Close() ABSL_LOCKS_EXCLUDED(mutex_);

  // The sizes of what a restart would read.
  uint64_t snapshot_bytes() const { return snapshot_bytes_; }
  uint64_t log_bytes() const {
    return log_ ? log_->written_bytes() - compacted_bytes_ : 0;
  }

  // A counter that grows while a snapshot makes progress.
  uint64_t activity() const { return activity_ + room_.written_bytes(); }

 private:
  DataDirectory(FileSystem& files, std::string path, Engine& engine)
      : files_(files),
        path_(std::move(path)),
        engine_(engine),
        shard_(engine.shard()),
        room_(files, path_, shard_) {}

  // What a recovery has read.
  struct Loaded {
    uint64_t snapshot = 0;
    uint64_t snapshot_mutations = 0;
    uint64_t next_segment = 0;
    // Where the last segment's good frames end, if a crash may have torn it.
    std::optional<uint64_t> torn_at;
  };

  absl::Status Lock(FileSystem::Mode mode);
  absl::StatusOr<Loaded> Load(const std::vector<std::string>& names,
                              bool is_read_only);
  absl::Status Recover(const DurabilityOptions& options)
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status CheckInPlace() const;
  absl::Status RecoverCatalog(bool must_exist, bool is_read_only);
  absl::StatusOr<uint64_t> Replay(uint64_t segment, bool may_be_torn);
  absl::Status NoteNewest(bool complete) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status WriteCatalog(const TableList& list) const;
  absl::Status RemoveBefore(uint64_t number) const;
  std::string SnapshotPath(uint64_t number) const;
  uint64_t CountMutations() const;

  FileSystem& files_;
  const std::string path_;
  Engine& engine_;
  Shard& shard_;
  mutable DiskRoom room_;
  std::unique_ptr<File> lock_file_;
  std::unique_ptr<Log> log_;
  std::optional<Cleaner> cleaner_;
  std::atomic<bool> has_gone_ = false;  // Set once its deletion is logged.
  std::atomic<uint64_t> snapshot_bytes_ = 0;
  // The part of the log's written bytes that a snapshot covers. It starts below
  // zero, by what was replayed.
  std::atomic<uint64_t> compacted_bytes_ = 0;
  std::atomic<uint64_t> activity_ = 0;  // The bytes of finished snapshots.

  Mutex mutex_;  // Held through a snapshot, so taken before any other.
  uint64_t last_number_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t snapshot_mutations_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace sherwood
