#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "storage/file/encoding.h"
#include "storage/file/frames.h"
#include "storage/slot/mutation.h"

namespace sherwood {

inline constexpr FileKind kLogKind = "log ";

// Writes the mutations of all a server's slots to numbered files, its
// *segments*. Mutations wait in memory for a Flush, which writes them as one
// frame. Thread-safe.
class Log final : public Journal {
 public:
  static constexpr std::string_view kSegmentPrefix = "log-";
  static std::string SegmentPath(const std::string& directory, uint64_t number);

  // Starts a new segment. Those before it must have been synced. If every flush
  // syncs, a power loss can tear only the last frame.
  static absl::StatusOr<std::unique_ptr<Log>> Start(
      FileSystem& files, const std::string& directory, uint64_t segment,
      bool always_sync, size_t buffer_bytes);

  // Call this before a write. It fails with UNAVAILABLE while the disk is
  // failing or far behind.
  absl::Status CheckRoom() ABSL_LOCKS_EXCLUDED(write_mutex_, append_mutex_);

  bool Wants(uint32_t) override { return true; }
  void Append(uint32_t, uint64_t, Bytes record) override { Append(record); }
  void Append(Bytes record) ABSL_LOCKS_EXCLUDED(append_mutex_);

  // Flushes if `buffer_bytes` are waiting.
  void FlushIfFull() override;

  // Writes all that has been appended. What a failed write held is kept for the
  // next try. A failed sync is permanent, since the system drops those pages.
  absl::Status Flush(bool sync = false) ABSL_LOCKS_EXCLUDED(write_mutex_);

  // Ends this segment durably and starts the next, whose number it returns.
  // What a full disk would not take goes to the next.
  absl::StatusOr<uint64_t> Rotate() ABSL_LOCKS_EXCLUDED(write_mutex_);

  // Starts writing back what has been flushed. No write waits for it.
  void StartSync() { Segment()->StartSync(); }
  // Syncs what has been flushed, and checks that the segment still exists. No
  // write waits for it either, and a failure is permanent.
  void SyncBehind() ABSL_LOCKS_EXCLUDED(write_mutex_);

  // Makes every later flush fail.
  void Break(const absl::Status& cause) ABSL_LOCKS_EXCLUDED(write_mutex_);

  bool failing() const { return failing_; }

  // The bytes written to all segments since Start.
  uint64_t written_bytes() const { return written_bytes_; }

 private:
  Log(FileSystem& files, std::string directory, bool always_sync,
      size_t buffer_bytes)
      : files_(files),
        directory_(std::move(directory)),
        always_sync_(always_sync),
        buffer_bytes_(buffer_bytes) {}

  std::shared_ptr<FrameWriter> Segment() ABSL_LOCKS_EXCLUDED(write_mutex_);
  absl::Status StartSegment(uint64_t number)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);
  absl::Status FlushLocked(bool sync)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);

  FileSystem& files_;
  const std::string directory_;
  const bool always_sync_;
  const size_t buffer_bytes_;
  std::atomic<size_t> waiting_bytes_ = 0;  // In `appended_`.
  std::atomic<uint64_t> written_bytes_ = 0;
  std::atomic<uint64_t> synced_behind_bytes_ = 0;  // Part of written_bytes_.
  std::atomic<bool> failing_ = false;

  Mutex write_mutex_;
  std::shared_ptr<FrameWriter> segment_ ABSL_GUARDED_BY(write_mutex_);
  uint64_t segment_number_ ABSL_GUARDED_BY(write_mutex_) = 0;
  Encoder unwritten_ ABSL_GUARDED_BY(write_mutex_);
  bool synced_ ABSL_GUARDED_BY(write_mutex_) = true;
  absl::Status broken_ ABSL_GUARDED_BY(write_mutex_);

  // Taken last: under a slot's lock, or under write_mutex_.
  Mutex append_mutex_;
  Encoder appended_ ABSL_GUARDED_BY(append_mutex_);
};

}  // namespace sherwood
