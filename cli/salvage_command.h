#pragma once

#include <string>
#include <vector>

#include "cli/arguments.h"

namespace sherwood::cli {

struct SalvageOptions {
  std::vector<std::string> data_dirs;
  bool partial = false;
};

absl::Status Salvage(const Arguments& arguments, const SalvageOptions& options);

}  // namespace sherwood::cli
