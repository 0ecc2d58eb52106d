#pragma once

#include <set>
#include <string>

#include "cli/arguments.h"
#include "cli/formats/format.h"
#include "sherwood/precision.h"

namespace sherwood::cli {

struct ExportOptions {
  formats::Location file;
  std::set<std::string> with;  // Of "counts", "ages" and "state".
  std::optional<Precision> precision;
  bool changes = false;
  bool attachment = false;  // For ReadCheckpoint.
};

absl::Status Export(const Arguments& arguments, const ExportOptions& options);

// Writes a checkpoint's manifest, its attachment or the table that is named to
// standard output, for the Python package.
absl::Status ReadCheckpoint(const Arguments& arguments,
                            const ExportOptions& options);

}  // namespace sherwood::cli
