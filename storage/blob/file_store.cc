#include "storage/blob/file_store.h"

#include <atomic>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/status.h"
#include "storage/file/new_file.h"

namespace sherwood {
namespace {

// Syncing this often keeps reported progress close to the disk's, and the last
// sync short.
constexpr uint64_t kSyncEveryBytes = 256 << 20;
constexpr uint64_t kStartSyncEveryBytes = 8 << 20;

constexpr std::chrono::seconds kLongestLockWait{30};

absl::Status IgnoreNotFound(const absl::Status& status) {
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

class FileBlobWriter final : public BlobWriter {
 public:
  explicit FileBlobWriter(std::unique_ptr<NewFile> file)
      : new_(std::move(file)) {}

  absl::Status Append(Bytes bytes) override {
    if (status_.ok()) status_ = new_->file().Write(size_, bytes);
    size_ += bytes.size();
    return status_;
  }

  absl::Status KeepUp() override {
    const uint64_t size = size_;
    const uint64_t before = std::exchange(size_kept_up_, size);
    if (size / kSyncEveryBytes > before / kSyncEveryBytes)
      return new_->file().Sync();
    if (size / kStartSyncEveryBytes > before / kStartSyncEveryBytes)
      new_->file().StartSync();
    return absl::OkStatus();
  }

  absl::Status Commit() override {
    return status_.ok() ? new_->Publish() : status_;
  }

 private:
  const std::unique_ptr<NewFile> new_;
  absl::Status status_;
  std::atomic<uint64_t> size_ = 0;
  uint64_t size_kept_up_ = 0;
};

class FileBlobReader final : public BlobReader {
 public:
  explicit FileBlobReader(std::unique_ptr<File> file)
      : file_(std::move(file)) {}

  absl::StatusOr<uint64_t> Size() const override { return file_->Size(); }
  absl::Status Read(uint64_t offset, std::span<std::byte> out) const override {
    return file_->Read(offset, out);
  }
  // Only small blobs are asked for a version, and their contents tell them
  // apart.
  std::string version() const override {
    std::string contents(Size().value_or(0), '\0');
    Read(0, std::as_writable_bytes(std::span(contents))).IgnoreError();
    return "=" + contents;
  }

 private:
  const std::unique_ptr<File> file_;
};

class FileBlobStore final : public BlobStore {
 public:
  FileBlobStore(FileSystem& files, std::string path, bool on_demand)
      : files_(files), path_(std::move(path)), on_demand_(on_demand) {}

  std::string location() const override { return path_; }

  absl::StatusOr<std::vector<std::string>> Folders() override {
    auto listed = files_.List(path_);
    if (on_demand_ && absl::IsNotFound(listed.status())) listed.emplace();
    return listed;
  }
  absl::StatusOr<std::vector<std::string>> List(
      const std::string& folder) override {
    return files_.List(PathOfFolder(folder));
  }
  absl::StatusOr<std::map<std::string, std::string>> Survey(
      const std::string& file) override {
    ASSIGN_OR_RETURN(const std::vector<std::string> folders, Folders());
    std::map<std::string, std::string> digests;
    for (const std::string& folder : folders) {
      const auto blob = Open({folder, file});
      if (absl::IsNotFound(blob.status())) continue;
      digests[folder] = absl::StrCat(
          std::hash<std::string>()(blob.ok() ? (*blob)->version() : ""));
    }
    return digests;
  }

  absl::StatusOr<std::unique_ptr<BlobReader>> Open(
      const BlobName& name) override {
    ASSIGN_OR_RETURN(auto file, files_.Open(PathOf(name), FileSystem::kRead));
    return std::make_unique<FileBlobReader>(std::move(file));
  }
  absl::StatusOr<std::unique_ptr<BlobWriter>> Create(const BlobName& name,
                                                     uint64_t) override {
    return CreateFileBlob(files_, PathOf(name));
  }
  absl::Status Put(const BlobName& name, Bytes bytes,
                   const std::string& over_version) override {
    std::unique_ptr<File> lock;
    if (!over_version.empty()) {
      ASSIGN_OR_RETURN(lock, LockFolder(name.folder));
    }
    const auto present = Open(name);
    RETURN_IF_ERROR(IgnoreNotFound(present.status()));
    if (over_version != (present.ok() ? (*present)->version() : ""))
      return absl::AbortedError(PathOf(name) + " has changed meanwhile");
    ASSIGN_OR_RETURN(const auto writer, Create(name, bytes.size()));
    RETURN_IF_ERROR(writer->Append(bytes));
    return writer->Commit();
  }
  absl::Status PutQuickly(const BlobName& name, Bytes bytes) override {
    const std::string unfinished = PathOf(name).append(kUnfinishedSuffix);
    ASSIGN_OR_RETURN(auto file, files_.Open(unfinished, FileSystem::kCreate));
    RETURN_IF_ERROR(file->Write(0, bytes));
    file = nullptr;  // On NFS, closing it shows its bytes to other machines.
    return files_.Rename(unfinished, PathOf(name));
  }
  absl::Status Remove(const BlobName& name) override {
    return IgnoreNotFound(files_.Remove(PathOf(name)));
  }

  absl::Status MakeFolder(const std::string& folder) override {
    if (on_demand_) RETURN_IF_ERROR(MakeDirectories(files_, path_));
    return files_.MakeDirectory(PathOfFolder(folder));
  }
  absl::Status RemoveFolder(const std::string& folder) override {
    return IgnoreNotFound(files_.Remove(PathOfFolder(folder)));
  }
  absl::Status SyncFolder(const std::string& folder) override {
    RETURN_IF_ERROR(IgnoreNotFound(files_.SyncDirectory(PathOfFolder(folder))));
    return files_.SyncDirectory(path_);
  }
  std::string RealName(const std::string& folder) override {
    const std::string real = files_.RealPath(PathOfFolder(folder));
    return ParentOf(real) == files_.RealPath(path_)
               ? real.substr(real.rfind('/') + 1)
               : folder;
  }
  uint64_t FreeBytes() override { return files_.FreeBytes(path_); }

 private:
  std::string PathOfFolder(const std::string& folder) const {
    return path_ + "/" + folder;
  }

  // Some network file systems cannot lock a directory, and there the result
  // holds no lock.
  absl::StatusOr<std::unique_ptr<File>> LockFolder(const std::string& folder) {
    ASSIGN_OR_RETURN(auto directory,
                     files_.Open(PathOfFolder(folder), FileSystem::kRead));
    const auto deadline = SteadyClock::now() + kLongestLockWait;
    while (absl::IsUnavailable(directory->Lock())) {
      if (SteadyClock::now() > deadline)
        return absl::FailedPreconditionError(PathOfFolder(folder) +
                                             " is locked by another process");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return directory;
  }

  FileSystem& files_;
  const std::string path_;
  const bool on_demand_;
};

}  // namespace

std::shared_ptr<BlobStore> FileStore(FileSystem& files, std::string path,
                                     bool on_demand) {
  return std::make_shared<FileBlobStore>(files, std::move(path), on_demand);
}

absl::StatusOr<std::unique_ptr<BlobWriter>> CreateFileBlob(
    FileSystem& files, const std::string& path) {
  ASSIGN_OR_RETURN(auto file, NewFile::Create(files, path));
  return std::make_unique<FileBlobWriter>(std::move(file));
}

}  // namespace sherwood
