#include "storage/file/new_file.h"

#include "base/random_id.h"
#include "base/status.h"

namespace sherwood {

// Two servers may write one manifest at once, so the temporary name is random.
NewFile::NewFile(FileSystem& files, const std::string& path)
    : files_(files),
      path_(path),
      temporary_path_(absl::StrCat(path, ".", absl::Hex(RandomId()),
                                   std::string(kUnfinishedSuffix))) {}

absl::StatusOr<std::unique_ptr<NewFile>> NewFile::Create(
    FileSystem& files, const std::string& path) {
  std::unique_ptr<NewFile> made(new NewFile(files, path));
  ASSIGN_OR_RETURN(made->file_,
                   files.Open(made->temporary_path_, FileSystem::kCreate));
  return made;
}

NewFile::~NewFile() {
  if (!temporary_path_.empty()) files_.Remove(temporary_path_).IgnoreError();
}

absl::Status NewFile::Publish() {
  RETURN_IF_ERROR(file_->Sync());
  RETURN_IF_ERROR(files_.Rename(temporary_path_, path_));
  temporary_path_.clear();
  // The file is opened again, so that errors give its new name.
  if (auto renamed = files_.Open(path_, FileSystem::kUpdate); renamed.ok())
    file_ = *std::move(renamed);
  const absl::Status synced = files_.SyncDirectory(ParentOf(path_));
  return synced.ok() ? synced : absl::UnknownError(synced.message());
}

// The system reports a lost page once to each descriptor.
absl::Status NewFile::SyncAhead() const {
  const auto file = files_.Open(path_, FileSystem::kUpdate);
  return file.ok() ? (*file)->Sync() : absl::OkStatus();
}

}  // namespace sherwood
