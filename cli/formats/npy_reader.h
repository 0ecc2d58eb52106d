#pragma once

#include <string>

#include "absl/status/status.h"
#include "cli/formats/row_sink.h"

namespace sherwood::formats {

// Reads an array of N integers or strings, and one of N rows of floats.
absl::Status ReadNpy(const std::string& keys_path,
                     const std::string& values_path, RowSink& sink);

}  // namespace sherwood::formats
