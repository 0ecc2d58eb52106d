#pragma once

#include "cli/commands.h"
#include "cli/formats/source.h"

namespace sherwood::cli {

// The options' dim comes from `arguments`.
absl::Status Import(const Arguments& arguments, formats::SourceOptions options);

}  // namespace sherwood::cli
