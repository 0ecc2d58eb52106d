#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "storage/file/file_system.h"

namespace sherwood {

// A data directory's note of its latest snapshot or segment. Without the note,
// a recovery could not tell that the latest file is missing, or that it was
// closed cleanly.
struct NewestFile {
  static std::string NotePath(const std::string& directory) {
    return directory + "/newest";
  }
  // Removing the note is how an operator accepts a loss, so it may be absent.
  static absl::StatusOr<std::optional<NewestFile>> Read(
      FileSystem& files, const std::string& directory);
  // Call this once the file that the note names is durable.
  absl::Status Write(FileSystem& files, const std::string& directory) const;

  uint64_t number = 0;
  bool is_segment = false;
  bool complete = false;  // All of it has been synced, and it will not grow.
};

}  // namespace sherwood
