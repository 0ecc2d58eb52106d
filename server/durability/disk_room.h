#pragma once

#include <atomic>
#include <string>

#include "base/saturating.h"
#include "server/slots/shard.h"
#include "storage/file/file_system.h"

namespace sherwood {

// Keeps room on the data disk for the next snapshot. Only a snapshot lets the
// log be deleted, so a log that took that room would stop writes for good.
// Thread-safe.
class DiskRoom {
 public:
  // This much is kept for the catalog, and for the start of a segment.
  static constexpr uint64_t kMarginBytes = 256 << 10;

  DiskRoom(FileSystem& files, std::string path, Shard& shard)
      : files_(files), path_(std::move(path)), shard_(shard) {}

  struct Measure {
    // What the log may take.
    uint64_t spare_bytes() const {
      return SaturatingSub(free_bytes, wanted_bytes + kMarginBytes);
    }

    uint64_t free_bytes;
    // What the next snapshot, or the rest of this one, needs.
    uint64_t wanted_bytes;
  };
  Measure Look() const;

  // Call this before a write of this size. It fails with UNAVAILABLE if the
  // disk has no room. A write that removes rows may use the snapshot's room,
  // since it makes the snapshot smaller.
  absl::Status Admit(uint64_t bytes, bool removes_rows);
  // Whether a write has been refused since this was last asked.
  bool TakeRefused() { return refused_.Take(); }

  // Whether the last write that was refused still would be.
  bool IsFull();

  // A snapshot counts its written bytes here. It is 0 between snapshots.
  std::atomic<uint64_t>& written_bytes() { return written_bytes_; }

 private:
  uint64_t SnapshotBytes() const;

  FileSystem& files_;
  const std::string path_;
  Shard& shard_;
  std::atomic<uint64_t> written_bytes_ = 0;
  // What Admit grants before it looks at the disk again.
  std::atomic<int64_t> allowance_bytes_ = 0;
  Flag refused_;
  std::atomic<uint64_t> lacked_bytes_ = 0;  // A refused write's need, or 0.
};

}  // namespace sherwood
