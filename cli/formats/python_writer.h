#pragma once

#include "cli/formats/row_writer.h"

namespace sherwood::formats {

// A writer that hands its pages to a converter.
absl::StatusOr<std::unique_ptr<RowWriter>> CreatePythonWriter(
    Format format, const std::string& path, const Columns& columns);

}  // namespace sherwood::formats
