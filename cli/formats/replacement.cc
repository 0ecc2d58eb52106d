#include "cli/formats/replacement.h"

#include <fcntl.h>
#include <semaphore.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <set>
#include <thread>

#include "base/mutex.h"
#include "base/random_id.h"
#include "base/status.h"
#include "os/descriptor.h"

namespace sherwood::formats {
namespace {

struct DraftFolders {
  Mutex mutex;
  std::set<std::string> paths ABSL_GUARDED_BY(mutex);
};

// Never destroyed, since a signal may come while the process exits.
DraftFolders& Drafts() {
  static DraftFolders& drafts = *new DraftFolders;
  return drafts;
}

void RemoveDraftFolder(const std::string& folder) {
  std::error_code error;
  do {  // Its writer may be adding a file, or renaming one.
    std::filesystem::remove_all(folder, error);
  } while (error == std::errc::directory_not_empty ||
           error == std::errc::no_such_file_or_directory);
}

// A handler may do very little, so it hands its signal to a thread.
sem_t signal_has_come;
std::atomic<int> signal_number;

void HandOverSignal(int number) {
  signal_number = number;
  sem_post(&signal_has_come);
}

void CleanUpAfterSignal() {
  while (sem_wait(&signal_has_come) != 0) {
  }
  DraftFolders& drafts = Drafts();
  const MutexLock lock(drafts.mutex);
  for (const std::string& folder : drafts.paths) RemoveDraftFolder(folder);
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
  _exit(128 + signal_number);  // A container's first process ignores it.
}

}  // namespace

absl::StatusOr<std::unique_ptr<Replacement>> Replacement::Create(
    const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old))
    return Invalid(path, " is not a regular file, so it cannot be replaced");
  auto file = std::make_unique<Replacement>(
      path, fs::exists(old) ? fs::canonical(path, ignored).string() : path);
  DraftFolders& drafts = Drafts();
  const MutexLock lock(drafts.mutex);
  RETURN_IF_ERROR(file->Check(mkdir(file->folder_.c_str(), S_IRWXU) == 0));
  drafts.paths.insert(file->folder_);
  return file;
}

absl::Status Replacement::Publish(std::span<Replacement* const> files) {
  for (const Replacement* file : files) RETURN_IF_ERROR(file->Sync());
  const MutexLock lock(Drafts().mutex);
  for (const Replacement* file : files.subspan(1)) {
    RETURN_IF_ERROR(
        file->Check(unlink(file->target_.c_str()) == 0 || errno == ENOENT));
  }
  for (const Replacement* file : files) {
    RETURN_IF_ERROR(file->Check(
        std::rename(file->draft().c_str(), file->target_.c_str()) == 0));
  }
  return absl::OkStatus();
}

void Replacement::CleanUpOnSignals() {
  sem_init(&signal_has_come, /*pshared=*/0, /*value=*/0);
  std::thread(CleanUpAfterSignal).detach();
  std::signal(SIGXFSZ, SIG_IGN);  // The write fails instead, as on a full disk.
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, SIG_IGN) != SIG_IGN)  // As it is under nohup.
      std::signal(number, HandOverSignal);
  }
}

Replacement::Replacement(std::string path, std::string target)
    : path_(std::move(path)),
      target_(std::move(target)),
      folder_(absl::StrCat(target_, ".partial-", absl::Hex(RandomId()))) {}

Replacement::~Replacement() {
  DraftFolders& drafts = Drafts();
  const MutexLock lock(drafts.mutex);
  if (drafts.paths.erase(folder_) > 0) RemoveDraftFolder(folder_);
}

absl::Status Replacement::Check(bool succeeded) const {
  if (succeeded) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write ", path_, ": ", std::strerror(errno)));
}

absl::Status Replacement::Sync() const {
  const Descriptor file(open(draft().c_str(), O_WRONLY | O_CLOEXEC));
  RETURN_IF_ERROR(Check(file.is_open()));
  // A private file stays private, where the file system has modes.
  if (struct stat old = {}; stat(target_.c_str(), &old) == 0)
    fchmod(file.get(), old.st_mode & ACCESSPERMS);
  return Check(fsync(file.get()) == 0);
}

}  // namespace sherwood::formats
