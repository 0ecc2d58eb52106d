#include "storage/checkpoint/rows_file.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"
#include "storage/file/encoding.h"

namespace sherwood {
namespace {

// The end frame's payload is where the summary starts.
enum FrameType : uint8_t {
  kOfRows = 1,
  kErased = 2,
  kSummary = 3,
  kEnd = 4,
  kOfWaiting = 5
};
constexpr uint64_t kEndBytes = sizeof(Frame) + sizeof(uint64_t);

// So that progress follows the disk, and the last sync is never a long silence.
constexpr uint64_t kSyncEveryBytes = 256 << 20;
constexpr uint64_t kStartSyncEveryBytes = 8 << 20;

absl::StatusOr<Bytes> PayloadAt(FrameReader& frames, uint64_t offset,
                                FrameType type) {
  frames.Seek(offset);
  ASSIGN_OR_RETURN(const Frame frame, frames.Next());
  if (frame.type != type) return Damaged(frames.path(), "it is cut short");
  return frames.Payload(frame);
}

}  // namespace

absl::Status RowsWriter::AddRows(uint32_t tag, KeyState key_state,
                                 const RowBatch& batch) {
  const MutexLock lock(mutex_);
  if (status_.ok() && !batch.keys.empty())
    status_ = file_->Append(key_state == kRows ? kOfRows : kOfWaiting, tag,
                            {std::as_bytes(std::span(batch.keys)), batch.rows});
  return status_;
}

absl::Status RowsWriter::AddErased(uint32_t tag, std::span<const Key> keys) {
  const MutexLock lock(mutex_);
  if (status_.ok() && !keys.empty())
    status_ = file_->Append(kErased, tag, {std::as_bytes(keys)});
  return status_;
}

absl::Status RowsWriter::KeepUp() {
  const uint64_t size = [&] {
    const MutexLock lock(mutex_);
    return file_->size();
  }();
  const uint64_t before = std::exchange(size_kept_up_, size);
  if (size / kSyncEveryBytes > before / kSyncEveryBytes) return file_->Sync();
  if (size / kStartSyncEveryBytes > before / kStartSyncEveryBytes)
    file_->StartSync();
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> RowsWriter::Finish(Bytes summary) {
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(status_);
  Encoder end;
  end.Put(file_->size());
  RETURN_IF_ERROR(file_->Append(kSummary, 0, {summary}));
  RETURN_IF_ERROR(file_->Append(kEnd, 0, {end.bytes}));
  RETURN_IF_ERROR(file_->Publish());
  return file_->size();
}

absl::StatusOr<RowsReader> RowsReader::Open(FileSystem& files,
                                            const std::string& path,
                                            FileKind kind) {
  RowsReader reader;
  FrameReader& frames = reader.frames_;
  ASSIGN_OR_RETURN(frames, FrameReader::Open(files, path, kind));
  const absl::StatusOr<Bytes> end =
      PayloadAt(frames, frames.size() - kEndBytes, kEnd);
  if (absl::IsDataLoss(end.status()))
    return Damaged(path, "its end is missing");
  RETURN_IF_ERROR(end.status());
  reader.summary_offset_ = Decoder(*end).Get<uint64_t>();
  ASSIGN_OR_RETURN(const Bytes summary,
                   PayloadAt(frames, reader.summary_offset_, kSummary));
  reader.summary_ = {{summary.begin(), summary.end()}, frames.version()};
  return reader;
}

absl::Status RowsReader::Read(std::span<const size_t> row_bytes,
                              std::optional<uint32_t> only_tag,
                              VisitChunk visit) {
  // A restore keeps many files open.
  const absl::Cleanup free_buffer = [&] { frames_.FreeBuffer(); };
  if (!only_tag) {
    for (frames_.Seek(kFirstFrameOffset); frames_.offset() < summary_offset_;)
      RETURN_IF_ERROR(VisitNext(row_bytes, visit));
    return absl::OkStatus();
  }
  if (offsets_.empty()) RETURN_IF_ERROR(Index(row_bytes.size()));
  for (const uint64_t offset : offsets_[*only_tag]) {
    frames_.Seek(offset);
    RETURN_IF_ERROR(VisitNext(row_bytes, visit));
  }
  return absl::OkStatus();
}

absl::Status RowsReader::Index(size_t tables) {
  std::vector<std::vector<uint64_t>> offsets(tables);
  for (frames_.Seek(kFirstFrameOffset); frames_.offset() < summary_offset_;) {
    const uint64_t offset = frames_.offset();
    ASSIGN_OR_RETURN(const Frame frame, NextFrame(tables));
    offsets[frame.tag].push_back(offset);
  }
  offsets_ = std::move(offsets);
  return absl::OkStatus();
}

absl::StatusOr<Frame> RowsReader::NextFrame(size_t tables) {
  ASSIGN_OR_RETURN(const Frame frame, frames_.Next());
  if (frame.tag < tables && (frame.type == kOfRows ||
                             frame.type == kOfWaiting || frame.type == kErased))
    return frame;
  return Damaged(frames_.path(), "a frame makes no sense");
}

absl::Status RowsReader::VisitNext(std::span<const size_t> row_bytes,
                                   VisitChunk visit) {
  ASSIGN_OR_RETURN(const Frame frame, NextFrame(row_bytes.size()));
  size_t entry_bytes = sizeof(Key);
  if (frame.type == kOfRows) entry_bytes += row_bytes[frame.tag];
  if (frame.type == kOfWaiting) entry_bytes += sizeof(RowMetadata);
  if (frame.size % entry_bytes != 0)
    return Damaged(frames_.path(), "a frame has part of a row");
  ASSIGN_OR_RETURN(const Bytes payload, frames_.Payload(frame));
  const auto keys = Decoder(payload).GetArray<Key>(frame.size / entry_bytes);
  return visit({frame.tag, keys, payload.subspan(keys.size_bytes()),
                sizeof(frame) + frame.size,
                frame.type == kOfWaiting ? kWaiting : kRows});
}

}  // namespace sherwood
