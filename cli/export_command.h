#pragma once

#include "cli/commands.h"
#include "cli/formats/format.h"

namespace sherwood::cli {

struct ExportOptions {
  formats::Location file;
};

absl::Status Export(const Arguments& arguments, const ExportOptions& options);

}  // namespace sherwood::cli
