// A file of rows: one server's part of a checkpoint, or its snapshot. Frames of
// rows, of waiting keys and of erased keys come in any order, each tagged with
// its table's place in the *summary*, which ends the file and says what the
// file is.

#pragma once

#include <map>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "core/mutex.h"
#include "storage/file/frames.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// Enough that a frame's costs vanish, and little enough to stay in the cache.
inline constexpr size_t kRowsFrameBytes = 256 << 10;

// What one tier of a table takes in such a file.
inline uint64_t FileBytes(const RowFormat& format, const TableUsage& usage,
                          Tier tier) {
  return (tier == kRows ? usage.rows : usage.waiting_keys) *
         (sizeof(Key) + format.bytes(tier));
}
inline uint64_t FileBytes(const RowFormat& format, const TableUsage& usage) {
  return FileBytes(format, usage, kRows) + FileBytes(format, usage, kWaiting);
}

// Any thread may call Preserve. The rest is for one thread, which stops at the
// first error.
class RowsWriter final : public RowSink {
 public:
  explicit RowsWriter(std::unique_ptr<FrameWriter> file)
      : file_(std::move(file)) {}

  void Preserve(uint32_t tag, Tier tier, std::span<const KeyMap::Entry> rows,
                size_t row_bytes) override;
  absl::Status AddRows(uint32_t tag, Tier tier, const RowBatch& batch);
  absl::Status AddErased(uint32_t tag, std::span<const Key> keys);

  // Publishes the file, and returns its size.
  absl::StatusOr<uint64_t> Finish(Bytes summary);

 private:
  using Batches = std::map<std::pair<uint32_t, Tier>, RowBatch>;

  void WriteRows(uint32_t tag, Tier tier, const RowBatch& batch)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(file_mutex_);
  void WritePreserved(const Batches& batches);

  // Either may be taken under a slot's lock, and neither under the other.
  Mutex preserved_mutex_;
  Batches preserved_ ABSL_GUARDED_BY(preserved_mutex_);
  size_t preserved_bytes_ ABSL_GUARDED_BY(preserved_mutex_) = 0;

  Mutex file_mutex_;
  const std::unique_ptr<FrameWriter> file_;  // Guarded too, but for syncs.

  absl::Status status_ ABSL_GUARDED_BY(file_mutex_);

  uint64_t size_at_last_add_ = 0;
};

// Valid until the function that was given it returns.
struct RowsChunk {
  uint32_t tag;
  std::span<const Key> keys;
  Bytes rows;  // Empty if the keys were erased.
  uint64_t file_bytes;
  Tier tier = kRows;
};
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
  FrameReader frames_;
  uint64_t summary_offset_ = 0;
  VersionedBytes summary_;
};

}  // namespace sherwood
