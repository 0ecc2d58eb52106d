// The commands that make, change and read tables.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/table_settings.h"
#include "sherwood/admin.h"

namespace sherwood::cli {

struct GetOptions {
  std::vector<std::string> keys;
  bool strings = false;
  std::optional<Dtype> wire_dtype;
};

absl::Status Tables(const Arguments& arguments);
absl::Status Create(const Arguments& arguments, const TableFlags& flags);
absl::Status Alter(const Arguments& arguments, const TableFlags& flags);
absl::Status Copy(const Arguments& arguments, const TableFlags& flags);
absl::Status Rename(const Arguments& arguments);
absl::Status Shrink(const Arguments& arguments, const ShrinkOptions& options);
absl::Status Drop(const Arguments& arguments);
absl::Status Get(const Arguments& arguments, const GetOptions& options);

}  // namespace sherwood::cli
