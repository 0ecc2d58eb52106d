#pragma once

#include <string>

#include "cli/arguments.h"

namespace sherwood::cli {

struct InspectOptions {
  uint64_t sample = 0;  // Rows, or 0 for as many as suit the table's width.
  bool all = false;
  uint32_t top = 10;
  // Files for the report in these forms, beside what is printed.
  std::string html_path, text_path;
};

struct DiffOptions {
  std::string before, after;
  uint32_t top = 10;
  size_t memory_bytes = size_t{512} << 20;
};

absl::Status Inspect(const Arguments& arguments, const InspectOptions& options);
absl::Status Diff(const Arguments& arguments, const DiffOptions& options);

}  // namespace sherwood::cli
