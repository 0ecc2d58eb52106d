#pragma once

#include "cli/commands.h"
#include "sherwood/checkpoint.h"

namespace sherwood::cli {

absl::Status Restore(const Arguments& arguments, RestoreOptions options);

}  // namespace sherwood::cli
