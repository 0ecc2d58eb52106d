#pragma once

#include "cli/formats/converter.h"
#include "cli/formats/row_writer.h"

namespace sherwood::formats {

// A writer that hands its pages to a converter.
absl::StatusOr<std::unique_ptr<RowWriter>> CreatePythonWriter(
    PythonFormat format, const Location& location, const Columns& columns);

}  // namespace sherwood::formats
