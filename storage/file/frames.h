// What all of Sherwood's files are made of: a header with the file's kind and
// format version, then checksummed *frames*. docs/formats/frames.md has the
// bytes.
//
// Damage is DATA_LOSS, and a newer format is FAILED_PRECONDITION. Both name the
// file.

#pragma once

#include <initializer_list>
#include <string_view>

#include "core/pooled_array.h"
#include "storage/file/encoding.h"
#include "storage/file/file_system.h"

namespace sherwood {

using FileKind = std::string_view;  // Four letters.

struct Frame {
  uint32_t type;
  uint32_t tag;
  uint64_t size;  // Of the payload, which follows.
  uint64_t payload_checksum;
  uint64_t checksum;  // Of the fields above, and of where the frame starts.
};

inline constexpr uint64_t kFirstFrameOffset = 16;
inline constexpr std::string_view kUnfinishedSuffix = ".tmp";

absl::Status Damaged(const std::string& path, std::string_view how);

// A file that has a temporary name until Publish, and is removed if it never
// gets there. For one thread at a time, but for the syncs.
class FrameWriter {
 public:
  static absl::StatusOr<std::unique_ptr<FrameWriter>> Create(
      FileSystem& files, const std::string& path, FileKind kind);
  ~FrameWriter();

  // After a failure, the next frame goes where this one would have.
  absl::Status Append(uint32_t type, uint32_t tag,
                      std::initializer_list<Bytes> payload);
  // Removes what such a failure has left.
  absl::Status CutBack() { return file_->Truncate(size_); }
  absl::Status Sync() { return file_->Sync(); }
  void StartSync() { file_->StartSync(); }
  // Gives the file its name, atomically and durably. Frames may still follow.
  // UNKNOWN if it has the name, but a power loss might take that away.
  absl::Status Publish();
  // For a published file. It does Sync's work, and hides no failure from it.
  absl::Status SyncAhead() const;

  bool IsInPlace() const { return file_->IsInPlace(); }
  uint64_t size() const { return size_; }

 private:
  FrameWriter(FileSystem& files, const std::string& path);

  FileSystem& files_;
  const std::string path_;
  std::string temporary_path_;  // Empty once published.
  std::unique_ptr<File> file_;
  uint64_t size_ = kFirstFrameOffset;
};

class FrameReader {
 public:
  static absl::StatusOr<FrameReader> Open(FileSystem& files,
                                          const std::string& path,
                                          FileKind kind);

  // The header of the frame at offset(), and moves past the frame.
  absl::StatusOr<Frame> Next();
  // Of the frame that Next has just returned. It is aligned for any type, and
  // valid until the next call.
  absl::StatusOr<Bytes> Payload(const Frame& frame);
  // Whether a frame starts at any multiple of 8 bytes after `offset`.
  absl::StatusOr<bool> HasFrameAfter(uint64_t offset) const;

  void FreeBuffer() { buffer_ = {}; }
  void Seek(uint64_t offset) { offset_ = offset; }
  uint64_t offset() const { return offset_; }
  uint64_t size() const { return size_; }
  const std::string& path() const { return path_; }
  uint32_t version() const { return version_; }

 private:
  std::string path_;
  std::unique_ptr<File> file_;
  uint32_t version_ = 0;
  uint64_t size_ = 0;
  uint64_t offset_ = kFirstFrameOffset;
  PooledArray<std::byte> buffer_;
};

// A frame's payload, kept with the format version of its file.
struct VersionedBytes {
  Decoder decoder() const { return Decoder(bytes, version); }

  std::vector<std::byte> bytes;
  uint32_t version = 0;
};

// For files of one frame.
absl::Status WriteSmallFile(FileSystem& files, const std::string& path,
                            FileKind kind, Bytes payload);
absl::StatusOr<VersionedBytes> ReadSmallFile(FileSystem& files,
                                             const std::string& path,
                                             FileKind kind);

}  // namespace sherwood
