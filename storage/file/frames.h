// What all of Sherwood's files are made of: a header with the file's kind and
// format version, then checksummed *frames*. docs/formats/frames.md has the
// bytes.
//
// Damage is DATA_LOSS, and a newer format is FAILED_PRECONDITION. Both name the
// file.

#pragma once

#include <initializer_list>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "base/pooled_array.h"
#include "storage/file/encoding.h"
#include "storage/file/new_file.h"

namespace sherwood {

using FileKind = std::string_view;  // Four letters.

struct Frame {
  uint32_t type;
  uint32_t tag;
  uint64_t size;  // The size of the payload, which follows.
  uint64_t payload_checksum;
  uint64_t checksum;  // Covers the fields above, and the frame's offset.
};

inline constexpr uint64_t kFirstFrameOffset = 16;

absl::Status Damaged(const std::string& path, std::string_view how);
// Calls the file damaged unless `in` has decoded all of its input.
absl::Status CheckDecoded(const Decoder& in, const std::string& path);

// A frame's payload, kept with the format version of its file.
struct VersionedBytes {
  Decoder decoder() const { return Decoder(bytes, version); }

  std::vector<std::byte> bytes;
  uint32_t version = 0;
};

// The bytes that come before a file's first frame.
std::vector<std::byte> FileStart(FileKind kind);

// Hands over, in order, the bytes of a frame that starts at `offset`. Returns
// where it ends.
using WriteAt = absl::FunctionRef<absl::Status(uint64_t offset, Bytes)>;
absl::StatusOr<uint64_t> WriteFrame(uint64_t offset, uint32_t type,
                                    uint32_t tag,
                                    std::initializer_list<Bytes> payload,
                                    WriteAt write);

// A NewFile of frames. For one thread at a time, except that any thread may
// sync.
class FrameWriter {
 public:
  static absl::StatusOr<std::unique_ptr<FrameWriter>> Create(
      FileSystem& files, const std::string& path, FileKind kind);

  // After a failure, the next frame goes where this one would have.
  absl::Status Append(uint32_t type, uint32_t tag,
                      std::initializer_list<Bytes> payload);
  // Removes what such a failure has left.
  absl::Status CutBack() { return new_->file().Truncate(size_); }
  absl::Status Sync() { return new_->file().Sync(); }
  void StartSync() { new_->file().StartSync(); }
  absl::Status Publish() { return new_->Publish(); }
  absl::Status SyncAhead() const { return new_->SyncAhead(); }

  bool IsInPlace() const { return new_->file().IsInPlace(); }
  uint64_t size() const { return size_; }

 private:
  std::unique_ptr<NewFile> new_;
  uint64_t size_ = kFirstFrameOffset;
};

class FrameReader {
 public:
  static absl::StatusOr<FrameReader> Open(FileSystem& files,
                                          const std::string& path,
                                          FileKind kind);
  // Here `path` is only for errors.
  static absl::StatusOr<FrameReader> Open(std::unique_ptr<Readable> file,
                                          const std::string& path,
                                          FileKind kind);

  // Returns the header of the frame at offset(), and moves past the frame.
  absl::StatusOr<Frame> Next();
  // Returns the payload of the frame that Next has just returned. It is aligned
  // for any type, and valid until the next call.
  absl::StatusOr<Bytes> Payload(const Frame& frame);
  // Whether a frame starts at any multiple of 8 bytes after `offset`.
  absl::StatusOr<bool> HasFrameAfter(uint64_t offset) const;

  // Returns the payload of a file that has exactly one frame.
  absl::StatusOr<VersionedBytes> OnlyPayload();

  void ReadAhead(std::span<const ByteRange> ranges) {
    file_->ReadAhead(ranges);
  }
  void FreeBuffers() {
    buffer_ = {};
    ReadAhead({});
  }
  void Seek(uint64_t offset) { offset_ = offset; }
  uint64_t offset() const { return offset_; }
  uint64_t size() const { return size_; }
  const std::string& path() const { return path_; }
  uint32_t version() const { return version_; }

 private:
  std::string path_;
  std::unique_ptr<Readable> file_;
  uint32_t version_ = 0;
  uint64_t size_ = 0;
  uint64_t offset_ = kFirstFrameOffset;
  PooledArray<std::byte> buffer_;
};

// A *small file* has exactly one frame.
std::vector<std::byte> SmallFile(FileKind kind, Bytes payload);
absl::Status WriteSmallFile(FileSystem& files, const std::string& path,
                            FileKind kind, Bytes payload);
absl::StatusOr<VersionedBytes> ReadSmallFile(FileSystem& files,
                                             const std::string& path,
                                             FileKind kind);

}  // namespace sherwood
