#pragma once

#include "cli/commands.h"
#include "sherwood/checkpoint.h"

namespace sherwood::cli {

absl::Status Save(const Arguments& arguments, SaveOptions options);
absl::Status Fold(const Arguments& arguments);
absl::Status Pin(const Arguments& arguments);
absl::Status RollBack(const Arguments& arguments);
absl::Status Unpin(const Arguments& arguments);

}  // namespace sherwood::cli
