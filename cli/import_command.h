#pragma once

#include "cli/commands.h"
#include "cli/formats/source.h"

namespace sherwood::cli {

struct ImportOptions {
  formats::Location file;
  std::optional<formats::KeyType> key_type;
  std::optional<formats::PaddleRule> paddle_rule;
};

absl::Status Import(const Arguments& arguments, const ImportOptions& options);

}  // namespace sherwood::cli
