#pragma once

#include <string>
#include <vector>

#include "cli/arguments.h"
#include "sherwood/checkpoint.h"

namespace sherwood::cli {

struct RestoreFlags {
  RestoreOptions options;
  std::vector<std::string> new_names;  // One for each of --tables, or none.
};

absl::Status Restore(const Arguments& arguments, const RestoreFlags& flags);

}  // namespace sherwood::cli
