#include "storage/cold/cold_store.h"

#include <algorithm>
#include <utility>

#include "base/random_id.h"
#include "base/saturating.h"
#include "base/status.h"

namespace sherwood {
namespace {

constexpr std::string_view kColdPrefix = "rows-";

}  // namespace

absl::Status ColdStore::Open(FileSystem& files, std::string path) {
  files_ = &files;
  path_ = std::move(path);
  const auto names = files.List(path_);
  if (absl::IsNotFound(names.status())) return absl::OkStatus();
  RETURN_IF_ERROR(names.status());
  for (const std::string& name : *names) {
    if (name.starts_with(kColdPrefix)) found_.insert(path_ + "/" + name);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<ColdFile>> ColdStore::Create(uint64_t table_id,
                                                            size_t row_bytes,
                                                            uint32_t first,
                                                            uint32_t capacity) {
  if (const absl::Status made = files_->MakeDirectory(path_);
      !absl::IsAlreadyExists(made))
    RETURN_IF_ERROR(made);
  const uint64_t id = RandomId();
  ASSIGN_OR_RETURN(auto file, files_->Open(PathOf(id), FileSystem::kCreate));
  return Add(std::make_shared<ColdFile>(
                 *files_, std::move(file), PathOf(id), table_id, row_bytes,
                 ColdFile::Description{id, first, 0, UINT64_MAX}, capacity),
             /*is_recovered=*/false);
}

absl::StatusOr<std::shared_ptr<ColdFile>> ColdStore::Adopt(
    uint64_t table_id, size_t row_bytes,
    const ColdFile::Description& description) {
  const std::string path = PathOf(description.id);
  auto opened = files_->Open(path, FileSystem::kRead);
  if (absl::IsNotFound(opened.status()))
    return absl::DataLossError(path + " is missing, and it held cold rows");
  RETURN_IF_ERROR(opened.status());
  ASSIGN_OR_RETURN(const uint64_t size, (*opened)->Size());
  auto file =
      std::make_shared<ColdFile>(*files_, *std::move(opened), path, table_id,
                                 row_bytes, description, description.size);
  if (size < file->bytes())
    return absl::DataLossError(absl::StrCat(path, " is damaged: it has ", size,
                                            " bytes, and had ", file->bytes()));
  found_.erase(path);
  if (size > file->bytes()) overlong_[path] = file->bytes();
  return Add(std::move(file), /*is_recovered=*/true);
}

absl::Status ColdStore::RemoveTheRest() {
  for (const std::string& path : std::exchange(found_, {}))
    RETURN_IF_ERROR(files_->Remove(path));
  for (const auto& [path, size] : std::exchange(overlong_, {})) {
    ASSIGN_OR_RETURN(const auto file, files_->Open(path, FileSystem::kUpdate));
    RETURN_IF_ERROR(file->Truncate(size));
  }
  return absl::OkStatus();
}

void ColdStore::EndRecovery(uint64_t limit_bytes) {
  // A server that merely reached its limit is within a tenth of it. Any more
  // means that the limit has been lowered.
  if (const ColdUsage now = usage(); now.FullnessOf(limit_bytes) > 1.1)
    granted_bytes_ = now.live_bytes / 2 * 3;
  limit_bytes_ = limit_bytes;
  is_recovering_.Set(false);
}

ColdFiles ColdStore::BeginSnapshot(absl::FunctionRef<void()> begin) {
  {
    const MutexLock lock(mutex_);
    ++begun_snapshot_;
    is_beginning_ = true;
    for (const auto& file : all_) {
      if (!file->notes().is_retired) file->notes().snapshot = begun_snapshot_;
    }
  }
  begin();
  const MutexLock lock(mutex_);
  is_beginning_ = false;
  ColdFiles named;
  for (const auto& file : all_) {
    if (file->notes().snapshot == begun_snapshot_) named.push_back(file);
  }
  return named;
}

absl::Status ColdStore::Sync(const ColdFiles& named) const {
  if (named.empty()) return absl::OkStatus();
  for (const auto& file : named) RETURN_IF_ERROR(file->Sync());
  RETURN_IF_ERROR(files_->SyncDirectory(path_));
  return files_->SyncDirectory(ParentOf(path_));
}

void ColdStore::EndSnapshot() {
  const MutexLock lock(mutex_);
  ended_snapshot_ = begun_snapshot_;
}

void ColdStore::Collect() {
  ColdFiles unneeded;
  {
    const MutexLock lock(mutex_);
    for (std::shared_ptr<ColdFile>& file : all_) {
      if (!file->notes().is_retired ||
          file->notes().snapshot >= ended_snapshot_)
        continue;
      deleting_bytes_ += file->bytes();
      unneeded.push_back(std::move(file));
    }
    std::erase(all_, nullptr);
  }
  for (const auto& file : unneeded) {
    files_->Remove(file->path()).IgnoreError();  // The next start tries again.
    file->Close();
    deleting_bytes_ -= file->bytes();
  }
}

// Two snapshots must fit beside the files, and each is smaller than the memory
// that is in use.
ColdUsage ColdStore::Measure() const {
  ColdUsage now = usage();
  const uint64_t room =
      now.file_bytes() +
      std::min(files_->FreeBytes(ParentOf(path_)), UINT64_MAX / 2);
  disk_bytes_ = SaturatingSub(room, 2 * memory_.used_bytes() + (1 << 20));
  granted_bytes_ = std::min<uint64_t>(granted_bytes_, 2 * now.live_bytes);
  SetLimitsIn(now);
  return now;
}

ColdUsage ColdStore::usage() const {
  const MutexLock lock(mutex_);
  ColdUsage usage = {.doomed_bytes = deleting_bytes_};
  SetLimitsIn(usage);
  for (const auto& file : all_) {
    ColdFile::Notes& notes = file->notes();
    if (!notes.is_retired) {
      usage.active_bytes += file->bytes();
      usage.live_bytes += file->live_bytes();
    } else {
      (notes.snapshot >= ended_snapshot_ ? usage.retired_bytes
                                         : usage.doomed_bytes) += file->bytes();
    }
  }
  return usage;
}

bool ColdStore::has_live_rows() const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(all_, [](const auto& file) {
    return !file->notes().is_retired && file->notes().live > 0;
  });
}

void ColdStore::SetLimitsIn(ColdUsage& usage) const {
  usage.limit_bytes = std::min<uint64_t>(limit_bytes_, disk_bytes_);
  usage.room_bytes =
      std::min<uint64_t>(std::max(limit_bytes_, granted_bytes_), disk_bytes_);
}

std::string ColdStore::PathOf(uint64_t id) const {
  return absl::StrCat(path_, "/", std::string(kColdPrefix),
                      absl::Hex(id, absl::kZeroPad16));
}

std::shared_ptr<ColdFile> ColdStore::Add(std::shared_ptr<ColdFile> file,
                                         bool is_recovered) {
  const MutexLock lock(mutex_);
  if (is_recovered || is_beginning_) file->notes().snapshot = begun_snapshot_;
  return all_.emplace_back(std::move(file));
}

}  // namespace sherwood
