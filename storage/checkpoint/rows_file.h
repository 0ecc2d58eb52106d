// A file of rows: one server's part of a checkpoint, or its snapshot. Frames of
// rows, of waiting keys and of erased keys come in any order, each tagged with
// its table's place in the *summary*, which ends the file and says what the
// file is.

#pragma once

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "core/mutex.h"
#include "core/slot_map.h"
#include "storage/file/frames.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// Enough that a frame's costs vanish, and little enough to stay in the cache.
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

// Thread-safe. After an error, every call fails.
class RowsWriter {
 public:
  explicit RowsWriter(std::unique_ptr<FrameWriter> file)
      : file_(std::move(file)) {}

  absl::Status AddRows(uint32_t tag, KeyState key_state, const RowBatch& batch);
  absl::Status AddErased(uint32_t tag, std::span<const Key> keys);

  // For now and then, from one thread: it waits for the disk to catch up. Rows
  // can be added meanwhile.
  absl::Status KeepUp();

  // Publishes the file, and returns its size.
  absl::StatusOr<uint64_t> Finish(Bytes summary);

 private:
  Mutex mutex_;
  const std::unique_ptr<FrameWriter> file_;  // Guarded too, but for syncs.
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  uint64_t size_kept_up_ = 0;
};

// Valid until the function that was given it returns.
struct RowsChunk {
  uint32_t tag;
  std::span<const Key> keys;
  Bytes rows;  // Empty if the keys were erased.
  uint64_t file_bytes;
  KeyState key_state = kRows;
};
// Adds the keys that the chunk gives a row, or has waiting.
inline void CountKeys(const RowsChunk& chunk, KeyCounts& counts) {
  std::vector<uint64_t>& by_slot = counts[chunk.key_state];
  for (size_t i = 0; !chunk.rows.empty() && i < chunk.keys.size(); ++i)
    ++by_slot[SlotOf(chunk.keys[i], static_cast<uint32_t>(by_slot.size()))];
}

using VisitChunk = absl::FunctionRef<absl::Status(const RowsChunk&)>;

class RowsReader {
 public:
  static absl::StatusOr<RowsReader> Open(FileSystem& files,
                                         const std::string& path,
                                         FileKind kind);

  const VersionedBytes& summary() const { return summary_; }
  uint64_t size() const { return frames_.size(); }

  // Checks and visits the chunks of one table, or of all. `row_bytes` has an
  // entry for each table.
  absl::Status Read(std::span<const size_t> row_bytes,
                    std::optional<uint32_t> only_tag, VisitChunk visit);

 private:
  absl::Status Index(size_t tables);
  absl::StatusOr<Frame> NextFrame(size_t tables);
  absl::Status VisitNext(std::span<const size_t> row_bytes, VisitChunk visit);

  FrameReader frames_;
  std::vector<std::vector<uint64_t>> offsets_;  // Of each table's frames.
  uint64_t summary_offset_ = 0;
  VersionedBytes summary_;
};

}  // namespace sherwood
