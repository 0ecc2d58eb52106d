// The commands that watch and manage a running cluster.

#pragma once

#include <string>

#include "cli/arguments.h"

namespace sherwood::cli {

struct StatusOptions {
  bool watch = false;
  double interval_s = 1;
  bool compare = false;
};

absl::Status Status(const Arguments& arguments, const StatusOptions& options);
absl::Status Ping(const Arguments& arguments);
absl::Status Drain(const Arguments& arguments, const std::string& server);
absl::Status Abandon(const Arguments& arguments, const std::string& server);
absl::Status Groups(const Arguments& arguments);

}  // namespace sherwood::cli
