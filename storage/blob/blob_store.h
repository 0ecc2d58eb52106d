// Where checkpoints are kept: *blobs*, which are written once from front to
// back, in one level of folders. A directory and an S3 prefix both serve.
//
// Errors name the place. No such blob or folder is NOT_FOUND.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "storage/file/file_system.h"

namespace sherwood {

struct BlobName {
  std::string folder;
  std::string file;
};

// One version of a blob. If the blob is replaced or removed, reads go on with
// this version or fail. For one thread at a time.
class BlobReader : public Readable {
 public:
  // Identifies this version to BlobStore::Put. It is never empty.
  virtual std::string version() const = 0;
};

// A blob that nobody can read until Commit, and that is dropped if it never
// gets there. After an error, every call fails. Append and Commit are for one
// thread at a time, and the others may run beside them.
class BlobWriter {
 public:
  virtual ~BlobWriter() = default;

  // Append holds a bounded amount of memory, and waits if the store is behind.
  virtual absl::Status Append(Bytes bytes) = 0;
  // Keeps the store busy, so that Commit has little to wait for. One thread
  // calls it periodically.
  virtual absl::Status KeepUp() { return absl::OkStatus(); }
  // Gives the blob its name, atomically and durably, in place of any other.
  virtual absl::Status Commit() = 0;
  // Makes calls that wait for a network fail soon, with CANCELLED.
  virtual void Interrupt() {}
};

// A store of blobs. A change shows in every later call, from any process.
// Thread-safe.
class BlobStore {
 public:
  virtual ~BlobStore() = default;

  // The store's path or URL as users write it, with no slash at the end.
  virtual std::string location() const = 0;
  std::string PathOf(const BlobName& name) const {
    return location() + "/" + name.folder + "/" + name.file;
  }

  // The names of the folders, sorted. It may include things that are not.
  virtual absl::StatusOr<std::vector<std::string>> Folders() = 0;
  // The names in a folder, sorted. An S3 folder exists only while it has some.
  virtual absl::StatusOr<std::vector<std::string>> List(
      const std::string& folder) = 0;
  // Returns each folder that may have a small blob of this name, with a text
  // that changes when the blob does. On S3 it is one listing.
  virtual absl::StatusOr<std::map<std::string, std::string>> Survey(
      const std::string& file) = 0;

  virtual absl::StatusOr<std::unique_ptr<BlobReader>> Open(
      const BlobName& name) = 0;
  // `about_bytes` is a guess at the size, and the blob may be far larger.
  virtual absl::StatusOr<std::unique_ptr<BlobWriter>> Create(
      const BlobName& name, uint64_t about_bytes) = 0;
  // Writes a small blob, atomically and durably, in place of the one with that
  // version or, if that is empty, of none. ABORTED if the name has another.
  virtual absl::Status Put(const BlobName& name, Bytes bytes,
                           const std::string& over_version) = 0;
  // Writes a new small blob atomically, and waits for no disk. A power loss may
  // remove or damage it.
  virtual absl::Status PutQuickly(const BlobName& name, Bytes bytes) {
    return Put(name, bytes, "");
  }
  // Removing a blob that does not exist succeeds.
  virtual absl::Status Remove(const BlobName& name) = 0;
  // Frees the unfinished uploads, which no listing shows, of blobs whose names
  // start with the prefix.
  virtual absl::Status AbortUploads(const BlobName& /*prefix*/) {
    return absl::OkStatus();
  }
  // Makes calls that wait for a network fail soon, now and from now on.
  virtual void Interrupt() {}

  // The methods below matter only to stores that have real directories.

  virtual absl::Status MakeFolder(const std::string&) {
    return absl::OkStatus();
  }
  // The folder must be empty, or already gone.
  virtual absl::Status RemoveFolder(const std::string&) {
    return absl::OkStatus();
  }
  // Makes the folder durable as it is now listed, or as gone.
  virtual absl::Status SyncFolder(const std::string&) {
    return absl::OkStatus();
  }
  // Returns the name of the sibling folder that this one is a link to, or else
  // its own name.
  virtual std::string RealName(const std::string& folder) { return folder; }
  // The store's free space, or UINT64_MAX if it does not say.
  virtual uint64_t FreeBytes() { return UINT64_MAX; }
};

}  // namespace sherwood
