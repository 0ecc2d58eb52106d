#pragma once

#include "cli/formats/row_writer.h"

namespace sherwood::formats {

absl::StatusOr<std::unique_ptr<RowWriter>> CreateFrozenWriter(
    const std::string& path, const Columns& columns, const Freezing& freezing);

}  // namespace sherwood::formats
