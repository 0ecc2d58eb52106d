#pragma once

#include <filesystem>
#include <string>

#include "core/status.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood::cli {

// By its folder, with no server. Its bases are in the folders beside it.
inline absl::StatusOr<Checkpoint> OpenCheckpoint(const std::string& folder) {
  std::error_code error;
  const std::filesystem::path path = std::filesystem::canonical(folder, error);
  if (error)
    return absl::NotFoundError(
        absl::StrCat("cannot open ", folder, ": ", error.message()));
  return Checkpoint::Open({FileSystem::Real(), path.parent_path()},
                          path.filename());
}

}  // namespace sherwood::cli
