#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/mutex.h"
#include "base/saturating.h"
#include "storage/cold/cold_file.h"
#include "storage/memory/row_memory.h"

namespace sherwood {

using ColdFiles = std::vector<std::shared_ptr<ColdFile>>;

// What the files of cold rows take, and what follows from that.
struct ColdUsage {
  // Live rows may take this much of the limit. The rest is for their garbage.
  static constexpr double kMostLiveShare = 0.7;

  // Tables that have a policy evict from this fullness on, so that the others
  // can grow.
  static constexpr double kNearlyFull = 0.98;

  uint64_t file_bytes() const {
    return active_bytes + retired_bytes + doomed_bytes;
  }
  uint64_t garbage_bytes() const {
    return SaturatingSub(active_bytes, live_bytes);
  }
  // At 1, a limit has no room for more rows.
  double FullnessOf(uint64_t limit) const {
    return static_cast<double>(live_bytes + 1) /
           (kMostLiveShare * static_cast<double>(limit) + 1);
  }
  bool is_near_limit() const {
    return file_bytes() > room_bytes - room_bytes / 7;
  }
  // The last twentieth of the limit is kept for cleaning.
  bool HasRoomToSpill(uint64_t bytes) const {
    return file_bytes() + bytes <= room_bytes - room_bytes / 20;
  }

  // With two fifths as much garbage as rows, about half of the emptiest file is
  // live. So cleaning writes about as much as spilling does.
  bool WantsCleaning() const {
    return garbage_bytes() > (is_near_limit()
                                  ? live_bytes / 16
                                  : live_bytes / 5 * 2 + (256 << 10));
  }
  // Whether the files that a snapshot would free are worth one of this size.
  bool WantsSnapshot(uint64_t snapshot_bytes) const {
    if (!HasRoomToSpill(room_bytes / 20)) return retired_bytes > 0;
    return retired_bytes > (is_near_limit()
                                ? room_bytes / 32
                                : std::max({live_bytes / 8, snapshot_bytes / 2,
                                            uint64_t{1} << 20}));
  }

  uint64_t live_bytes = 0;
  uint64_t active_bytes = 0;   // Files that tables use.
  uint64_t retired_bytes = 0;  // Files that only a snapshot needs.
  uint64_t doomed_bytes = 0;   // Files that are about to be deleted.
  // The limit that was set or, if that is less, what the disk has room for.
  uint64_t limit_bytes = 0;
  // Like `limit_bytes`, but higher while rows remain from before a lower limit
  // was set. Those keep the room to train on, until they shrink.
  uint64_t room_bytes = 0;
};

// The folder of a server's cold rows. It makes the files, and deletes each once
// no table and no snapshot that a recovery might use needs it.
//
// Nothing here is logged. A recovery keeps the files that its snapshot names,
// and the log then changes rows as it did before. Thread-safe.
class ColdStore {
 public:
  explicit ColdStore(const RowMemory& memory) : memory_(memory) {}

  // Open comes before any other use. The folder is made with its first file.
  absl::Status Open(FileSystem& files, std::string path);
  bool is_open() const { return files_ != nullptr; }
  const std::string& path() const { return path_; }

  // Sets the limit. There is none during a recovery, since the rows that were
  // here must come back.
  void EndRecovery(uint64_t limit_bytes);
  bool is_recovering() const { return bool{is_recovering_}; }
  uint64_t limit_bytes() const { return limit_bytes_; }

  absl::StatusOr<std::shared_ptr<ColdFile>> Create(uint64_t table_id,
                                                   size_t row_bytes,
                                                   uint32_t first,
                                                   uint32_t capacity)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Opens a file that the snapshot names, and reads none of it.
  absl::StatusOr<std::shared_ptr<ColdFile>> Adopt(
      uint64_t table_id, size_t row_bytes,
      const ColdFile::Description& description) ABSL_LOCKS_EXCLUDED(mutex_);
  // Once the snapshot's files have been adopted, this removes all that was
  // written after the snapshot.
  absl::Status RemoveTheRest() ABSL_LOCKS_EXCLUDED(mutex_);

  // A snapshot calls these three in order, and snapshots do not overlap.
  // BeginSnapshot calls `begin`, and returns the files that any index might
  // have pointed at meanwhile. They are kept until a later snapshot has ended.
  ColdFiles BeginSnapshot(absl::FunctionRef<void()> begin)
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Sync(const ColdFiles& named) const;
  void EndSnapshot() ABSL_LOCKS_EXCLUDED(mutex_);

  // Deletes the files that nothing needs.
  void Collect() ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns the usage, and asks the disk how much room it has.
  ColdUsage Measure() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Like Measure, but it waits for no disk: the limit is as it was last
  // measured.
  ColdUsage usage() const ABSL_LOCKS_EXCLUDED(mutex_);
  bool has_live_rows() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void SetLimitsIn(ColdUsage& usage) const;
  std::string PathOf(uint64_t id) const;
  std::shared_ptr<ColdFile> Add(std::shared_ptr<ColdFile> file,
                                bool is_recovered) ABSL_LOCKS_EXCLUDED(mutex_);

  const RowMemory& memory_;
  FileSystem* files_ = nullptr;
  std::string path_;
  std::atomic<uint64_t> limit_bytes_ = UINT64_MAX;
  // The room that Measure last found on the disk.
  mutable std::atomic<uint64_t> disk_bytes_ = 0;
  // The room that is granted to rows from before a lower limit was set.
  mutable std::atomic<uint64_t> granted_bytes_ = 0;
  std::atomic<uint64_t> deleting_bytes_ = 0;
  Flag is_recovering_{true};
  // Only the recovery uses these: the files that it has yet to adopt, and how
  // long those should be that have grown since its snapshot.
  std::set<std::string> found_;
  std::map<std::string, uint64_t> overlong_;

  mutable Mutex mutex_;  // Taken last, and never held for the disk.
  ColdFiles all_ ABSL_GUARDED_BY(mutex_);
  // Snapshots are counted from the one that was recovered.
  uint64_t begun_snapshot_ ABSL_GUARDED_BY(mutex_) = 1;
  uint64_t ended_snapshot_ ABSL_GUARDED_BY(mutex_) = 1;
  bool is_beginning_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace sherwood
