// The one way to the disk, so that tests can fail, shorten and tear writes.
//
// Errors name the path. No such file is NOT_FOUND, a name that is taken is
// ALREADY_EXISTS, and a full disk is RESOURCE_EXHAUSTED.

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace sherwood {

using Bytes = std::span<const std::byte>;

struct ByteRange {
  uint64_t offset;
  uint64_t size;
};

// Stored bytes, which can be read in any order.
class Readable {
 public:
  virtual ~Readable() = default;

  virtual absl::StatusOr<uint64_t> Size() const = 0;
  // Fills all of `out`, or fails.
  virtual absl::Status Read(uint64_t offset,
                            std::span<std::byte> out) const = 0;
  // A hint that the next reads go through these ranges, which ascend and do not
  // overlap. It replaces the last hint, so an empty one frees what that held.
  virtual void ReadAhead(std::span<const ByteRange>) {}
};

// What a write must be aligned to, in memory and in a file that bypasses the
// system's cache.
inline constexpr size_t kDiskBlockBytes = 4096;

// An open file. Sync and StartSync may run beside any other method.
class File : public Readable {
 public:
  // After a failure, any part of the bytes may have been written.
  virtual absl::Status Write(uint64_t offset, Bytes bytes) = 0;
  virtual absl::Status Truncate(uint64_t size) = 0;
  // After a failure, what was written may be gone even if a retry succeeds.
  virtual absl::Status Sync() = 0;
  // Starts writing back, which leaves Sync less to do. It can wait for a busy
  // disk.
  virtual void StartSync() {}
  // Locks the file until this object goes or its process ends. Fails with
  // UNAVAILABLE if another holds the lock.
  virtual absl::Status Lock() = 0;
  // Returns false once its path leads nowhere, or to another file.
  virtual bool IsInPlace() const = 0;
  // Keeps the file out of the system's cache, if the system allows that. From
  // then on, write whole blocks, and read only by FileSystem::ReadTogether.
  virtual void BypassCache() {}
};

// A disk that takes longer than this over anything counts as hung.
inline constexpr std::chrono::seconds kDiskPatience{10};

// One read for FileSystem::ReadTogether, and its outcome.
struct ReadOrder {
  static constexpr size_t kMostBytes = 128 << 10;

  const File* file;
  uint64_t offset;
  std::span<std::byte> out;
  absl::Status status;
};

// Files and directories. A change to a directory survives a power loss only
// once it has been synced. Thread-safe.
class FileSystem {
 public:
  enum Mode : uint8_t { kRead, kUpdate, kCreate };  // kCreate empties a file.

  static FileSystem& Real();
  // Like Real, but only this user may access what it creates.
  static FileSystem& Private();
  virtual ~FileSystem() = default;

  virtual absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path,
                                                     Mode mode) = 0;
  // Renames atomically, and replaces `to`.
  virtual absl::Status Rename(const std::string& from,
                              const std::string& to) = 0;
  // Removes a file, or an empty directory.
  virtual absl::Status Remove(const std::string& path) = 0;
  virtual absl::Status MakeDirectory(const std::string& path) = 0;
  virtual absl::Status SyncDirectory(const std::string& path) = 0;
  // Shuts other users out of a file or a directory, if this one owns it.
  virtual void MakePrivate(const std::string&) {}
  // The names in a directory, sorted.
  virtual absl::StatusOr<std::vector<std::string>> List(
      const std::string& path) = 0;
  // Returns the path with links resolved or, if that fails, unchanged.
  virtual std::string RealPath(const std::string& path) = 0;
  // The free space on the path's disk, or UINT64_MAX if it does not say.
  virtual uint64_t FreeBytes(const std::string& path) = 0;
  // Reads from files that it has opened, with many reads in flight, and sets
  // each order's status. It may run beside a write to other bytes.
  virtual void ReadTogether(std::span<ReadOrder> orders) {
    for (auto& [file, offset, out, status] : orders)
      status = file->Read(offset, out);
  }
};

std::string ParentOf(const std::string& path);

// Makes a directory and its parents durably, unless they exist.
absl::Status MakeDirectories(FileSystem& files, const std::string& path);

}  // namespace sherwood
