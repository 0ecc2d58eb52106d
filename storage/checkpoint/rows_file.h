// A file of rows: one server's part of a checkpoint, or its snapshot. Frames of
// rows, of waiting keys and of erased keys come in any order, each tagged with
// its table's place in the *summary*, which ends the file and says what the
// file is. An *index* of the frames lets a reader skip tables and slots.

#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/mutex.h"
#include "base/saturating.h"
#include "core/key_range.h"
#include "core/slot_map.h"
#include "storage/blob/blob_store.h"
#include "storage/checkpoint/cold_runs.h"
#include "storage/file/frames.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// The size of a frame of rows: large enough to hide a frame's overhead, and
// small enough to stay in the cache.
inline constexpr size_t kRowsFrameBytes = 256 << 10;

// What a table's keys in one state take in such a file.
inline uint64_t FileBytes(const RowFormat& format, const TableUsage& usage,
                          KeyState key_state) {
  return (key_state == kRows ? usage.rows : usage.waiting_keys) *
         (sizeof(Key) + format.bytes(key_state));
}
inline uint64_t FileBytes(const RowFormat& format, const TableUsage& usage) {
  return FileBytes(format, usage, kRows) + FileBytes(format, usage, kWaiting);
}

// A snapshot has only an entry for each cold row.
inline uint64_t SnapshotBytesOf(const RowFormat& format,
                                const TableUsage& usage) {
  return FileBytes(format, {SaturatingSub(usage.rows, usage.cold_rows),
                            usage.waiting_keys}) +
         usage.cold_rows * sizeof(ColdIndex::Entry);
}

// Where a frame is, and which keys it may have. It is stored as it is.
struct IndexEntry {
  bool operator==(const IndexEntry&) const = default;

  uint64_t offset;
  uint32_t tag;
  // The lowest and highest slot of its keys, counted as if there were
  // kMaxSlots.
  uint16_t first_slot = 0;
  uint16_t last_slot = kMaxSlots - 1;
};

// Writes a file of rows. Thread-safe. After an error, every call fails.
class RowsWriter {
 public:
  // A file that is only ever read whole needs no index.
  RowsWriter(std::unique_ptr<BlobWriter> blob, FileKind kind, bool has_index)
      : blob_(std::move(blob)),
        has_index_(has_index),
        status_(blob_->Append(FileStart(kind))) {}

  // Each call makes a frame, so the fewer slots its keys span, the better.
  absl::Status AddRows(uint32_t tag, KeyState key_state, const RowBatch& batch);
  absl::Status AddErased(uint32_t tag, std::span<const Key> keys);
  absl::Status AddColdIndex(uint32_t tag, const ColdRuns& runs);

  // KeepUp and Interrupt go to the BlobWriter, and may run while rows are
  // added.
  absl::Status KeepUp() { return blob_->KeepUp(); }
  void Interrupt() { blob_->Interrupt(); }

  // Publishes the file, and returns its size.
  absl::StatusOr<uint64_t> Finish(Bytes summary);

 private:
  absl::Status AddKeys(uint32_t type, uint32_t tag, std::span<const Key> keys,
                       Bytes rows) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Append(uint32_t type, uint32_t tag,
                      std::initializer_list<Bytes> payload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  const std::unique_ptr<BlobWriter> blob_;
  const bool has_index_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  uint64_t size_ ABSL_GUARDED_BY(mutex_) = kFirstFrameOffset;
  std::vector<IndexEntry> index_ ABSL_GUARDED_BY(mutex_);
};

// The contents of one frame. They are valid until the visitor returns.
struct RowsChunk {
  uint32_t tag;
  std::span<const Key> keys;
  Bytes rows;  // Empty if the keys were erased.
  uint64_t file_bytes;
  KeyState key_state = kRows;
  std::span<const uint64_t> cold_runs;  // Only in a snapshot.
};
// Adds the keys that the chunk gives a row, or has waiting.
inline void CountKeys(const RowsChunk& chunk, KeyCounts& counts) {
  std::vector<uint64_t>& by_slot = counts[chunk.key_state];
  for (size_t i = 0; !chunk.rows.empty() && i < chunk.keys.size(); ++i)
    ++by_slot[SlotOf(chunk.keys[i], static_cast<uint32_t>(by_slot.size()))];
}

using VisitChunk = absl::FunctionRef<absl::Status(const RowsChunk&)>;

// Reads a file of rows. In its methods, `row_bytes` has an entry for each
// table.
class RowsReader {
 public:
  static absl::StatusOr<RowsReader> Open(FrameReader frames,
                                         bool is_snapshot = false);

  const VersionedBytes& summary() const { return summary_; }
  uint64_t size() const { return frames_.size(); }

  // Checks and visits every chunk, from front to back.
  absl::Status ReadAll(std::span<const size_t> row_bytes, VisitChunk visit);
  // Like ReadAll, and also checks the index.
  absl::Status Verify(std::span<const size_t> row_bytes, VisitChunk visit);
  // Checks and visits the chunks of one table that may have some of these keys.
  absl::Status Read(std::span<const size_t> row_bytes, uint32_t tag,
                    const KeyRange& keys, VisitChunk visit);

 private:
  absl::Status LoadIndex(size_t tables);
  absl::StatusOr<std::vector<IndexEntry>> WalkFrames(size_t tables);
  absl::StatusOr<std::vector<IndexEntry>> ReadIndex();
  absl::StatusOr<Frame> NextFrame(size_t tables);
  absl::StatusOr<RowsChunk> NextChunk(std::span<const size_t> row_bytes);

  FrameReader frames_;
  bool is_snapshot_ = false;
  uint64_t rows_end_ = 0;
  VersionedBytes summary_;
  // The index is loaded when it is first needed. Its last entry marks the end
  // of the rows.
  std::vector<IndexEntry> index_;
  std::vector<std::vector<uint32_t>> places_;  // By table, in index_.
};

}  // namespace sherwood
