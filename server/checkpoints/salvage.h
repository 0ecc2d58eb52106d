#pragma once

#include <span>
#include <string>
#include <vector>

#include "storage/checkpoint/checkpoint_directory.h"

namespace sherwood {

struct Salvaged {
  Manifest manifest;
  uint32_t lost_slots = 0;
  std::vector<std::string> warnings;
};

// Makes a checkpoint from the data directories of an elastic cluster's stopped
// servers, and changes none of them. Each slot comes from its copy with the
// most writes. It fails if a server's directory is missing, unless `partial` is
// set. One directory's hot rows are in memory at a time.
absl::StatusOr<Salvaged> SalvageCluster(FileSystem& files,
                                        std::span<const std::string> data_dirs,
                                        const CheckpointDirectory& directory,
                                        const std::string& name, bool partial);

}  // namespace sherwood
