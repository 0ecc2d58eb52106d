#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "storage/file/file_system.h"

namespace sherwood {

inline constexpr std::string_view kUnfinishedSuffix = ".tmp";

// A file that has a temporary name until Publish, and is removed if it never
// gets there.
class NewFile {
 public:
  static absl::StatusOr<std::unique_ptr<NewFile>> Create(
      FileSystem& files, const std::string& path);
  ~NewFile();

  File& file() const { return *file_; }

  // Gives the file its name, atomically and durably. It may still be written.
  // Fails with UNKNOWN if it has the name, but a power loss might take that
  // away.
  absl::Status Publish();
  // Syncs a published file through another descriptor. So the next sync of
  // file() has little to do, and still reports any failure.
  absl::Status SyncAhead() const;

 private:
  NewFile(FileSystem& files, const std::string& path);

  FileSystem& files_;
  const std::string path_;
  std::string temporary_path_;  // Empty once published.
  std::unique_ptr<File> file_;
};

}  // namespace sherwood
