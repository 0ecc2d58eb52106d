// The commands that save, list, delete, verify, fold and pin checkpoints.

#pragma once

#include <string>
#include <vector>

#include "cli/arguments.h"
#include "sherwood/checkpoint.h"

namespace sherwood::cli {

struct SaveFlags {
  SaveOptions options;
  std::vector<std::string> metadata;  // Each is NAME=VALUE.
};

absl::Status Save(const Arguments& arguments, const SaveFlags& flags);
// Asks the servers, unless it is given a folder.
absl::Status Checkpoints(const Arguments& arguments, const std::string& folder);
absl::Status DeleteCheckpoint(const Arguments& arguments);

// These need no server.
absl::Status Verify(const Arguments& arguments);
absl::Status Fold(const Arguments& arguments);
absl::Status Pin(const Arguments& arguments);
absl::Status RollBack(const Arguments& arguments, const std::string& folder);
absl::Status Unpin(const Arguments& arguments, const std::string& folder);

}  // namespace sherwood::cli
