#pragma once

#include <cstdint>
#include <string>

#include "cli/arguments.h"
#include "core/limits.h"

namespace sherwood::cli {

struct UpOptions {
  uint32_t shards = 1;
  uint16_t port = 7440;
  uint32_t slots = kDefaultSlots;
  std::string data_dir;
  bool in_memory = false;
  std::string durability;
  size_t memory_limit_bytes = 0;       // 0 if not given.
  size_t disk_limit_bytes = SIZE_MAX;  // SIZE_MAX if not given.
  std::string checkpoint_dir;
  bool checkpoint_dir_on_demand = false;
  uint32_t checkpoint_seconds = 0;  // 0 for no schedule.
  uint32_t keep_checkpoints = kDefaultKeptCheckpoints;
  bool temporary_checkpoints = false;
  bool until_input_ends = false;
};

// Runs a cluster on this machine until it is stopped.
absl::Status Up(const Arguments& arguments, const UpOptions& options);

}  // namespace sherwood::cli
