#pragma once

#include <filesystem>
#include <string>

#include "base/status.h"
#include "os/location.h"
#include "s3/s3_store.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood::cli {

// Opens a checkpoint by its folder or its address on S3, with no server. Its
// bases are beside it.
inline absl::StatusOr<Checkpoint> OpenCheckpoint(std::string folder) {
  if (IsOnS3(folder)) {
    folder.erase(folder.find_last_not_of('/') + 1);
    const size_t slash = folder.rfind('/');
    if (slash == std::string::npos || slash < kS3Scheme.size())
      return Invalid("name one checkpoint, as in s3://BUCKET/PREFIX/NAME");
    ASSIGN_OR_RETURN(auto store, s3::OpenStore(folder.substr(0, slash)));
    return Checkpoint::Open(CheckpointDirectory(std::move(store)),
                            folder.substr(slash + 1));
  }
  std::error_code error;
  const std::filesystem::path path = std::filesystem::canonical(folder, error);
  if (error)
    return absl::NotFoundError(
        absl::StrCat("cannot open ", folder, ": ", error.message(),
                     folder.find('/') == std::string::npos
                         ? ". Give the checkpoint's folder, as in "
                           "CHECKPOINT_DIR/NAME, and not only its name"
                         : ""));
  return Checkpoint::Open({FileSystem::Real(), path.parent_path()},
                          path.filename());
}

}  // namespace sherwood::cli
