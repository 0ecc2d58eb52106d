#include "storage/checkpoint/rows_file.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "storage/file/encoding.h"

namespace sherwood {
namespace {

enum FrameType : uint8_t {
  kOfRows = 1,
  kErased = 2,
  kSummary = 3,
  kEnd = 4,  // Says where the rows end, and where the summary starts.
  kOfWaiting = 5,
  kIndex = 6,
  kOfColdIndex = 7  // Only in a snapshot.
};

static_assert(sizeof(IndexEntry) == 16 && kMaxSlots <= UINT16_MAX);

absl::StatusOr<Bytes> PayloadAt(FrameReader& frames, uint64_t offset,
                                FrameType type) {
  frames.Seek(offset);
  ASSIGN_OR_RETURN(const Frame frame, frames.Next());
  if (frame.type != type) return Damaged(frames.path(), "it is cut short");
  return frames.Payload(frame);
}

IndexEntry EntryFor(uint64_t offset, uint32_t tag, std::span<const Key> keys) {
  IndexEntry entry = {offset, tag, kMaxSlots - 1, 0};
  for (const Key key : keys) {
    const auto slot = static_cast<uint16_t>(SlotOf(key, kMaxSlots));
    entry.first_slot = std::min(entry.first_slot, slot);
    entry.last_slot = std::max(entry.last_slot, slot);
  }
  return entry;
}

absl::Status WrongIndex(const FrameReader& frames) {
  return Damaged(frames.path(), "its index does not fit its frames");
}

}  // namespace

absl::Status RowsWriter::AddRows(uint32_t tag, KeyState key_state,
                                 const RowBatch& batch) {
  return AddKeys(key_state == kRows ? kOfRows : kOfWaiting, tag, batch.keys,
                 batch.rows);
}

absl::Status RowsWriter::AddErased(uint32_t tag, std::span<const Key> keys) {
  return AddKeys(kErased, tag, keys, {});
}

absl::Status RowsWriter::AddColdIndex(uint32_t tag, const ColdRuns& runs) {
  return AddKeys(kOfColdIndex, tag, runs.words(), {});
}

absl::StatusOr<uint64_t> RowsWriter::Finish(Bytes summary) {
  const MutexLock lock(mutex_);
  Encoder end;
  end.Put(size_);
  if (has_index_)
    RETURN_IF_ERROR(Append(kIndex, 0, {std::as_bytes(std::span(index_))}));
  end.Put(size_);
  RETURN_IF_ERROR(Append(kSummary, 0, {summary}));
  RETURN_IF_ERROR(Append(kEnd, 0, {end.bytes}));
  RETURN_IF_ERROR(blob_->Commit());
  return size_;
}

absl::Status RowsWriter::AddKeys(uint32_t type, uint32_t tag,
                                 std::span<const Key> keys, Bytes rows) {
  IndexEntry entry = has_index_ ? EntryFor(0, tag, keys) : IndexEntry();
  const MutexLock lock(mutex_);
  if (keys.empty()) return status_;
  entry.offset = size_;
  if (has_index_) index_.push_back(entry);
  return Append(type, tag, {std::as_bytes(keys), rows});
}

absl::Status RowsWriter::Append(uint32_t type, uint32_t tag,
                                std::initializer_list<Bytes> payload) {
  RETURN_IF_ERROR(status_);
  const absl::StatusOr<uint64_t> end =
      WriteFrame(size_, type, tag, payload,
                 [&](uint64_t, Bytes bytes) { return blob_->Append(bytes); });
  size_ = end.value_or(size_);
  return status_ = end.status();
}

absl::StatusOr<RowsReader> RowsReader::Open(FrameReader frames,
                                            bool is_snapshot) {
  // Version 1 has no index.
  const size_t offsets = frames.version() == 1 ? 1 : 2;
  const absl::StatusOr<Bytes> end = PayloadAt(
      frames, frames.size() - sizeof(Frame) - offsets * sizeof(uint64_t), kEnd);
  if (absl::IsDataLoss(end.status()))
    return Damaged(frames.path(), "its end is missing");
  RETURN_IF_ERROR(end.status());
  Decoder in(*end);
  RowsReader reader;
  reader.is_snapshot_ = is_snapshot;
  reader.rows_end_ = in.Get<uint64_t>();
  const uint64_t summary_offset =
      offsets == 1 ? reader.rows_end_ : in.Get<uint64_t>();
  if (reader.rows_end_ < kFirstFrameOffset || reader.rows_end_ > summary_offset)
    return WrongIndex(frames);
  ASSIGN_OR_RETURN(const Bytes summary,
                   PayloadAt(frames, summary_offset, kSummary));
  reader.summary_ = {{summary.begin(), summary.end()}, frames.version()};
  reader.frames_ = std::move(frames);
  return reader;
}

absl::Status RowsReader::ReadAll(std::span<const size_t> row_bytes,
                                 VisitChunk visit) {
  const absl::Cleanup free_buffers = [&] { frames_.FreeBuffers(); };
  const ByteRange all = {kFirstFrameOffset, rows_end_ - kFirstFrameOffset};
  frames_.ReadAhead({&all, all.size > 0 ? 1U : 0U});
  for (frames_.Seek(kFirstFrameOffset); frames_.offset() < rows_end_;) {
    ASSIGN_OR_RETURN(const RowsChunk chunk, NextChunk(row_bytes));
    RETURN_IF_ERROR(visit(chunk));
  }
  return absl::OkStatus();
}

absl::Status RowsReader::Verify(std::span<const size_t> row_bytes,
                                VisitChunk visit) {
  if (frames_.version() == 1) return ReadAll(row_bytes, visit);
  RETURN_IF_ERROR(LoadIndex(row_bytes.size()));
  size_t place = 0;
  RETURN_IF_ERROR(ReadAll(row_bytes, [&](const RowsChunk& chunk) {
    const uint64_t offset = frames_.offset() - chunk.file_bytes;
    return index_[place++] == EntryFor(offset, chunk.tag, chunk.keys)
               ? visit(chunk)
               : WrongIndex(frames_);
  }));
  return index_[place].offset == frames_.offset() ? absl::OkStatus()
                                                  : WrongIndex(frames_);
}

absl::Status RowsReader::Read(std::span<const size_t> row_bytes, uint32_t tag,
                              const KeyRange& keys, VisitChunk visit) {
  // A restore keeps many files open.
  const absl::Cleanup free_buffers = [&] { frames_.FreeBuffers(); };
  RETURN_IF_ERROR(LoadIndex(row_bytes.size()));
  std::vector<ByteRange> ranges;
  for (const uint32_t place : places_[tag]) {
    const IndexEntry& entry = index_[place];
    if (keys.HasAnyOf(entry.first_slot, entry.last_slot))
      ranges.push_back({entry.offset, index_[place + 1].offset - entry.offset});
  }
  frames_.ReadAhead(ranges);
  for (const auto& [offset, size] : ranges) {
    frames_.Seek(offset);
    ASSIGN_OR_RETURN(const RowsChunk chunk, NextChunk(row_bytes));
    if (chunk.tag != tag || chunk.file_bytes != size)
      return WrongIndex(frames_);
    RETURN_IF_ERROR(visit(chunk));
  }
  return absl::OkStatus();
}

absl::Status RowsReader::LoadIndex(size_t tables) {
  if (!index_.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::vector<IndexEntry> index,
                   frames_.version() == 1 ? WalkFrames(tables) : ReadIndex());
  index.push_back({rows_end_});
  places_.assign(tables, {});
  for (uint32_t place = 0; place + 1 < index.size(); ++place) {
    const IndexEntry& entry = index[place];
    if (entry.tag >= tables || entry.last_slot >= kMaxSlots ||
        entry.offset >= index[place + 1].offset)
      return WrongIndex(frames_);
    places_[entry.tag].push_back(place);
  }
  index_ = std::move(index);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<IndexEntry>> RowsReader::WalkFrames(size_t tables) {
  std::vector<IndexEntry> index;
  for (frames_.Seek(kFirstFrameOffset); frames_.offset() < rows_end_;) {
    const uint64_t offset = frames_.offset();
    ASSIGN_OR_RETURN(const Frame frame, NextFrame(tables));
    index.push_back({offset, frame.tag});
  }
  return index;
}

absl::StatusOr<std::vector<IndexEntry>> RowsReader::ReadIndex() {
  ASSIGN_OR_RETURN(const Bytes payload, PayloadAt(frames_, rows_end_, kIndex));
  const auto entries = Decoder(payload).GetArray<IndexEntry>(
      payload.size() / sizeof(IndexEntry));
  return std::vector(entries.begin(), entries.end());
}

absl::StatusOr<Frame> RowsReader::NextFrame(size_t tables) {
  ASSIGN_OR_RETURN(const Frame frame, frames_.Next());
  if (frame.tag < tables && frames_.offset() <= rows_end_ &&
      (frame.type == kOfRows || frame.type == kOfWaiting ||
       frame.type == kErased || (frame.type == kOfColdIndex && is_snapshot_)))
    return frame;
  return Damaged(frames_.path(), "a frame makes no sense");
}

absl::StatusOr<RowsChunk> RowsReader::NextChunk(
    std::span<const size_t> row_bytes) {
  ASSIGN_OR_RETURN(const Frame frame, NextFrame(row_bytes.size()));
  size_t entry_bytes = sizeof(Key);
  if (frame.type == kOfRows) entry_bytes += row_bytes[frame.tag];
  if (frame.type == kOfWaiting) entry_bytes += sizeof(RowMetadata);
  if (frame.size % entry_bytes != 0)
    return Damaged(frames_.path(), "a frame has part of a row");
  ASSIGN_OR_RETURN(const Bytes payload, frames_.Payload(frame));
  const auto keys = Decoder(payload).GetArray<Key>(frame.size / entry_bytes);
  if (frame.type == kOfColdIndex)
    return RowsChunk{.tag = frame.tag,
                     .file_bytes = sizeof(frame) + frame.size,
                     .cold_runs = keys};
  return RowsChunk{frame.tag, keys, payload.subspan(keys.size_bytes()),
                   sizeof(frame) + frame.size,
                   frame.type == kOfWaiting ? kWaiting : kRows};
}

}  // namespace sherwood
