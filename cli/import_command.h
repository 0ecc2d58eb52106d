#pragma once

#include "cli/arguments.h"
#include "cli/formats/source.h"
#include "cli/table_settings.h"

namespace sherwood::cli {

struct ImportOptions {
  formats::SourceOptions source;  // Its dim comes from `table`.
  TableFlags table;
};

absl::Status Import(const Arguments& arguments, const ImportOptions& options);

}  // namespace sherwood::cli
