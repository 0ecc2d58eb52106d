#include "storage/checkpoint/rows_file.h"

#include <utility>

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

// The writer that fills the buffer writes it, so that a slow disk slows pushes
// down and memory stays flat.
void RowsWriter::Preserve(uint32_t tag, Tier tier,
                          std::span<const KeyMap::Entry> rows,
                          size_t row_bytes) {
  Batches full;
  {
    const MutexLock lock(preserved_mutex_);
    RowBatch& batch = preserved_[{tag, tier}];
    for (const auto& [key, row] : rows) batch.Add(key, row, row_bytes);
    preserved_bytes_ += rows.size() * (sizeof(Key) + row_bytes);
    if (preserved_bytes_ < kRowsFrameBytes) return;
    full = std::exchange(preserved_, {});
    preserved_bytes_ = 0;
  }
  WritePreserved(full);
}

absl::Status RowsWriter::AddRows(uint32_t tag, Tier tier,
                                 const RowBatch& batch) {
  uint64_t size = 0;
  {
    const MutexLock lock(file_mutex_);
    WriteRows(tag, tier, batch);
    RETURN_IF_ERROR(status_);
    size = file_->size();
  }
  // Without the lock, so that pushes do not wait for the disk.
  const uint64_t before = std::exchange(size_at_last_add_, size);
  if (size / kSyncEveryBytes > before / kSyncEveryBytes) return file_->Sync();
  if (size / kStartSyncEveryBytes > before / kStartSyncEveryBytes)
    file_->StartSync();
  return absl::OkStatus();
}

absl::Status RowsWriter::AddErased(uint32_t tag, std::span<const Key> keys) {
  const MutexLock lock(file_mutex_);
  if (status_.ok() && !keys.empty())
    status_ = file_->Append(kErased, tag, {std::as_bytes(keys)});
  return status_;
}

absl::StatusOr<uint64_t> RowsWriter::Finish(Bytes summary) {
  WritePreserved([&] {
    const MutexLock lock(preserved_mutex_);
    return std::exchange(preserved_, {});
  }());
  const MutexLock lock(file_mutex_);
  RETURN_IF_ERROR(status_);
  Encoder end;
  end.Put(file_->size());
  RETURN_IF_ERROR(file_->Append(kSummary, 0, {summary}));
  RETURN_IF_ERROR(file_->Append(kEnd, 0, {end.bytes}));
  RETURN_IF_ERROR(file_->Publish());
  return file_->size();
}

void RowsWriter::WriteRows(uint32_t tag, Tier tier, const RowBatch& batch) {
  if (status_.ok() && !batch.keys.empty())
    status_ = file_->Append(tier == kRows ? kOfRows : kOfWaiting, tag,
                            {std::as_bytes(std::span(batch.keys)), batch.rows});
}

void RowsWriter::WritePreserved(const Batches& batches) {
  const MutexLock lock(file_mutex_);
  for (const auto& [of, batch] : batches) WriteRows(of.first, of.second, batch);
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
  for (frames_.Seek(kFirstFrameOffset); frames_.offset() < summary_offset_;) {
    ASSIGN_OR_RETURN(const Frame frame, frames_.Next());
    if (frame.tag >= row_bytes.size() ||
        (frame.type != kOfRows && frame.type != kOfWaiting &&
         frame.type != kErased))
      return Damaged(frames_.path(), "a frame makes no sense");
    if (only_tag && frame.tag != only_tag) continue;
    size_t entry_bytes = sizeof(Key);
    if (frame.type == kOfRows) entry_bytes += row_bytes[frame.tag];
    if (frame.type == kOfWaiting) entry_bytes += sizeof(RowMetadata);
    if (frame.size % entry_bytes != 0)
      return Damaged(frames_.path(), "a frame has part of a row");
    ASSIGN_OR_RETURN(const Bytes payload, frames_.Payload(frame));
    const auto keys = Decoder(payload).GetArray<Key>(frame.size / entry_bytes);
    RETURN_IF_ERROR(visit({frame.tag, keys, payload.subspan(keys.size_bytes()),
                           sizeof(frame) + frame.size,
                           frame.type == kOfWaiting ? kWaiting : kRows}));
  }
  return absl::OkStatus();
}

}  // namespace sherwood
