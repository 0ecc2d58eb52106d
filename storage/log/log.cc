#include "storage/log/log.h"

#include "base/status.h"

namespace sherwood {

std::string Log::SegmentPath(const std::string& directory, uint64_t number) {
  return absl::StrCat(directory, "/", std::string(kSegmentPrefix),
                      absl::Dec(number, absl::kZeroPad8));
}

absl::StatusOr<std::unique_ptr<Log>> Log::Start(FileSystem& files,
                                                const std::string& directory,
                                                uint64_t segment,
                                                bool always_sync,
                                                size_t buffer_bytes) {
  std::unique_ptr<Log> log(
      new Log(files, directory, always_sync, buffer_bytes));
  Log& started = *log;
  const MutexLock lock(started.write_mutex_);
  RETURN_IF_ERROR(started.StartSegment(segment));
  return log;
}

absl::Status Log::CheckRoom() {
  if (const absl::Status status = failing_ ? Flush() : absl::OkStatus();
      !status.ok())
    return absl::UnavailableError(
        absl::StrCat("the log is failing: ", status.message()));
  // FlushIfFull keeps the buffer smaller, unless every thread is waiting for
  // the disk.
  if (waiting_bytes_ <= 2 * buffer_bytes_) return absl::OkStatus();
  return absl::UnavailableError(
      "the server is overloaded: its disk is not keeping up with its log");
}

void Log::Append(Bytes record) {
  const MutexLock lock(append_mutex_);
  appended_.PutArray(record);
  waiting_bytes_ = appended_.bytes.size();
}

// A failure shows again when the write is committed.
void Log::FlushIfFull() {
  if (waiting_bytes_ > buffer_bytes_ && !failing_) Flush().IgnoreError();
}

absl::Status Log::Flush(bool sync) {
  const MutexLock lock(write_mutex_);
  return FlushLocked(sync || always_sync_);
}

absl::StatusOr<uint64_t> Log::Rotate() {
  // Most of the sync is done without the lock, so writes hardly wait for it.
  const absl::Status early_sync = Segment()->SyncAhead();
  const MutexLock lock(write_mutex_);
  broken_.Update(early_sync);
  if (absl::Status flushed = FlushLocked(true); !flushed.ok()) {
    if (!broken_.ok() || !absl::IsResourceExhausted(flushed)) return flushed;
    RETURN_IF_ERROR(segment_->CutBack());
    RETURN_IF_ERROR(broken_ = segment_->Sync());
  }
  RETURN_IF_ERROR(StartSegment(segment_number_ + 1));
  return segment_number_;
}

void Log::SyncBehind() {
  const uint64_t written = written_bytes_;
  const std::shared_ptr<FrameWriter> segment = Segment();
  if (synced_behind_bytes_.exchange(written) != written) {
    if (const absl::Status synced = segment->SyncAhead(); !synced.ok())
      return Break(synced);
  }
  // A segment is removed only after the next has begun.
  if (!segment->IsInPlace() && segment == Segment())
    Break(absl::DataLossError(
        absl::StrCat("its file in ", directory_, " has been deleted")));
}

void Log::Break(const absl::Status& cause) {
  const MutexLock lock(write_mutex_);
  broken_.Update(cause);
  failing_ = true;
}

std::shared_ptr<FrameWriter> Log::Segment() {
  const MutexLock lock(write_mutex_);
  return segment_;
}

absl::Status Log::StartSegment(uint64_t number) {
  ASSIGN_OR_RETURN(
      auto segment,
      FrameWriter::Create(files_, SegmentPath(directory_, number), kLogKind));
  // The new segment may exist even if this fails, and then the old one must not
  // grow: only the last may have a torn tail.
  broken_ = segment->Publish();
  failing_ = !broken_.ok();
  RETURN_IF_ERROR(broken_);
  segment_ = std::move(segment);
  segment_number_ = number;
  return absl::OkStatus();
}

absl::Status Log::FlushLocked(bool sync) {
  absl::Status status = broken_;
  if (status.ok()) {
    const MutexLock lock(append_mutex_);
    if (unwritten_.bytes.empty()) std::swap(unwritten_, appended_);
    unwritten_.PutArray<std::byte>(appended_.bytes);
    appended_.bytes.clear();
    waiting_bytes_ = 0;
  }
  if (status.ok() && !unwritten_.bytes.empty()) {
    synced_ = false;
    status = segment_->Append(0, 0, {unwritten_.bytes});
    // The room that it took may be enough to drop a table.
    if (absl::IsResourceExhausted(status)) segment_->CutBack().IgnoreError();
  }
  if (status.ok()) {
    written_bytes_ += unwritten_.bytes.size();
    unwritten_.bytes.clear();
    if (sync && !std::exchange(synced_, true))
      status = broken_ = segment_->Sync();
  }
  failing_ = !status.ok();
  return broken_.ok() || absl::IsDataLoss(broken_)
             ? status
             : absl::Status(
                   broken_.code(),
                   absl::StrCat(broken_.message(), "; restart the server"));
}

}  // namespace sherwood
