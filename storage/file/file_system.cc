#include "storage/file/file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "base/status.h"
#include "storage/file/direct_reads.h"

namespace sherwood {
namespace {

absl::Status FromErrno(const char* verb, const std::string& path) {
  const int error = errno;
  auto code = absl::StatusCode::kFailedPrecondition;
  if (error == ENOENT || error == ENOTDIR) code = absl::StatusCode::kNotFound;
  if (error == EEXIST) code = absl::StatusCode::kAlreadyExists;
  if (error == EWOULDBLOCK) code = absl::StatusCode::kUnavailable;
  if (error == ENOSPC || error == EDQUOT || error == EFBIG)
    code = absl::StatusCode::kResourceExhausted;
  return {code, absl::StrCat("cannot ", verb, " ", path, ": ",
                             std::generic_category().message(error))};
}

absl::Status CheckCall(int result, const char* verb, const std::string& path) {
  return result == 0 ? absl::OkStatus() : FromErrno(verb, path);
}

class PosixFile final : public File {
 public:
  PosixFile(int descriptor, std::string path)
      : descriptor_(descriptor), path_(std::move(path)) {}
  ~PosixFile() override { close(descriptor_); }

  absl::StatusOr<uint64_t> Size() const override {
    struct stat info = {};
    RETURN_IF_ERROR(CheckCall(fstat(descriptor_, &info), "examine", path_));
    return info.st_size;
  }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) const override {
    for (size_t done = 0; done < out.size();) {
      const ssize_t count = pread(descriptor_, &out[done], out.size() - done,
                                  static_cast<off_t>(offset + done));
      if (count == 0) return absl::DataLossError(path_ + " has shrunk");
      if (count < 0 && errno != EINTR) return FromErrno("read", path_);
      done += std::max<ssize_t>(count, 0);
    }
    return absl::OkStatus();
  }

  absl::Status Write(uint64_t offset, Bytes bytes) override {
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count =
          pwrite(descriptor_, &bytes[done], bytes.size() - done,
                 static_cast<off_t>(offset + done));
      if (count < 0 && errno != EINTR) return FromErrno("write", path_);
      done += std::max<ssize_t>(count, 0);
    }
    return absl::OkStatus();
  }

  absl::Status Truncate(uint64_t size) override {
    return CheckCall(ftruncate(descriptor_, static_cast<off_t>(size)),
                     "truncate", path_);
  }
  absl::Status Sync() override {
    return CheckCall(fsync(descriptor_), "sync", path_);
  }
  void StartSync() override {
    sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  absl::Status Lock() override {
    return CheckCall(flock(descriptor_, LOCK_EX | LOCK_NB), "lock", path_);
  }
  bool IsInPlace() const override {
    struct stat own = {}, named = {};
    if (stat(path_.c_str(), &named) != 0)
      return errno != ENOENT && errno != ENOTDIR;
    return fstat(descriptor_, &own) != 0 ||
           (own.st_dev == named.st_dev && own.st_ino == named.st_ino);
  }

  void BypassCache() override {
    if (CanReadDirectly() && fcntl(descriptor_, F_SETFL, O_DIRECT) == 0)
      alignment_ = DirectAlignmentOf(descriptor_);
  }

  bool is_direct() const { return alignment_ > 0; }

  DirectRead DirectReadFor(const ReadOrder& order) const {
    return {descriptor_, alignment_, order.offset, order.out};
  }

  absl::Status StatusOf(const DirectRead& read) const {
    if (read.error == 0) return absl::OkStatus();
    if (read.error == ENODATA)
      return absl::DataLossError(path_ + " has shrunk");
    if (read.error == ETIMEDOUT)
      return absl::UnavailableError(absl::StrCat(
          "cannot read ", path_, ": its disk has not answered for ",
          kDiskPatience.count(), " s"));
    errno = read.error;
    return FromErrno("read", path_);
  }

  void StartReading(const ReadOrder& order) const {
    posix_fadvise(descriptor_, static_cast<off_t>(order.offset),
                  static_cast<off_t>(order.out.size()), POSIX_FADV_WILLNEED);
  }

 private:
  const int descriptor_;
  const std::string path_;
  uint32_t alignment_ = 0;  // For direct reads, or 0 if it uses the cache.
};

class PosixFileSystem final : public FileSystem {
 public:
  explicit PosixFileSystem(mode_t most_rights) : most_rights_(most_rights) {}

 private:
  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path,
                                             Mode mode) override {
    constexpr int kFlags[] = {O_RDONLY, O_RDWR, O_RDWR | O_CREAT | O_TRUNC};
    const int descriptor =
        open(path.c_str(), kFlags[mode] | O_CLOEXEC, most_rights_ & 0666);
    if (descriptor < 0) return FromErrno("open", path);
    return std::make_unique<PosixFile>(descriptor, path);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    return CheckCall(std::rename(from.c_str(), to.c_str()), "rename", from);
  }
  absl::Status Remove(const std::string& path) override {
    return CheckCall(std::remove(path.c_str()), "remove", path);
  }
  absl::Status MakeDirectory(const std::string& path) override {
    return CheckCall(mkdir(path.c_str(), most_rights_), "make", path);
  }
  absl::Status SyncDirectory(const std::string& path) override {
    ASSIGN_OR_RETURN(const auto directory, Open(path, kRead));
    return directory->Sync();
  }
  void MakePrivate(const std::string& path) override {
    if (struct stat info = {};
        stat(path.c_str(), &info) == 0 && info.st_uid == geteuid())
      chmod(path.c_str(), info.st_mode & ~(S_IRWXG | S_IRWXO));
  }

  absl::StatusOr<std::vector<std::string>> List(
      const std::string& path) override {
    DIR* directory = opendir(path.c_str());
    if (directory == nullptr) return FromErrno("list", path);
    std::vector<std::string> names;
    const dirent* entry = nullptr;
    for (errno = 0; (entry = readdir(directory)) != nullptr; errno = 0) {
      const std::string name = entry->d_name;
      if (name != "." && name != "..") names.push_back(name);
    }
    const absl::Status status = CheckCall(errno, "list", path);
    closedir(directory);
    RETURN_IF_ERROR(status);
    std::ranges::sort(names);
    return names;
  }

  std::string RealPath(const std::string& path) override {
    std::error_code error;
    const std::filesystem::path real = std::filesystem::canonical(path, error);
    return error ? path : real.string();
  }
  uint64_t FreeBytes(const std::string& path) override {
    std::error_code error;
    const auto space = std::filesystem::space(path, error);
    return error || space.capacity == 0 ? UINT64_MAX : space.available;
  }

  // For a file that must go through the cache, hints put its reads in flight.
  void ReadTogether(std::span<ReadOrder> orders) override {
    const auto file_of = [](const ReadOrder& order) -> const PosixFile& {
      return static_cast<const PosixFile&>(*order.file);
    };
    std::vector<DirectRead> direct;
    direct.reserve(orders.size());
    for (const ReadOrder& order : orders) {
      if (const PosixFile& file = file_of(order); file.is_direct()) {
        direct.push_back(file.DirectReadFor(order));
      } else {
        file.StartReading(order);
      }
    }
    ReadDirectly(direct);
    for (size_t next = 0; ReadOrder & order : orders) {
      const PosixFile& file = file_of(order);
      order.status = file.is_direct() ? file.StatusOf(direct[next++])
                                      : file.Read(order.offset, order.out);
    }
  }

  const mode_t most_rights_;
};

}  // namespace

FileSystem& FileSystem::Real() {
  static PosixFileSystem files(0777);
  return files;
}

FileSystem& FileSystem::Private() {
  static PosixFileSystem files(0700);
  return files;
}

std::string ParentOf(const std::string& path) {
  const size_t slash = path.rfind('/', path.find_last_not_of('/'));
  if (slash == std::string::npos) return ".";
  return path.substr(0, std::max<size_t>(slash, 1));
}

absl::Status MakeDirectories(FileSystem& files, const std::string& path) {
  absl::Status made = files.MakeDirectory(path);
  if (absl::IsNotFound(made) && ParentOf(path) != path) {
    RETURN_IF_ERROR(MakeDirectories(files, ParentOf(path)));
    made = files.MakeDirectory(path);
  }
  if (absl::IsAlreadyExists(made)) return files.List(path).status();
  RETURN_IF_ERROR(made);
  return files.SyncDirectory(ParentOf(path));
}

}  // namespace sherwood
