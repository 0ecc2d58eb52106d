#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/limits.h"
#include "sherwood/admin.h"
#include "sherwood/client_options.h"
#include "sherwood/table_config.h"

namespace sherwood::cli {

// The flags that commands share. Each reads those that it takes.
struct Arguments {
  std::string servers = "127.0.0.1:7440";
  double timeout_s = 5;
  bool json = false;
  bool accept_data_loss = false;
  Credentials credentials;

  bool watch = false;
  bool compare = false;
  std::string server;
  double interval_s = 1;

  std::string table;
  std::string new_name;

  // A table's settings. Those that were not given are empty, or 0.
  uint32_t dim = 0;
  std::string optimizer;
  std::string initializer;
  std::map<std::string, float> settings;  // By their names in core/settings.h.
  std::optional<uint64_t> seed;
  std::optional<Layout> layout;
  std::optional<Dtype> dtype;
  std::optional<uint32_t> min_count;
  std::optional<float> admit_probability;
  std::optional<uint32_t> ttl_seconds;
  std::optional<uint64_t> max_rows;
  std::optional<Eviction> eviction;
  std::optional<uint32_t> half_life_seconds;
  std::optional<bool> spill;

  ShrinkOptions shrink;
  bool yes = false;

  std::string checkpoint;  // A name or, for commands with no server, a path.
  std::vector<std::string> tables;
  std::vector<std::string> new_names;  // One for each of those.
  std::vector<std::string> metadata;   // Each is NAME=VALUE.
  std::vector<std::string> data_dirs;
  bool partial = false;

  std::vector<std::string> keys;
  bool strings = false;
  std::optional<Dtype> wire_dtype;

  uint32_t shards = 1;
  uint16_t port = 7440;
  uint32_t slots = kDefaultSlots;
  std::string data_dir;
  bool in_memory = false;
  std::string durability;
  size_t memory_limit_bytes = 0;       // 0 if not given.
  size_t disk_limit_bytes = SIZE_MAX;  // That is no limit.
  std::string checkpoint_dir;
  bool checkpoint_dir_on_demand = false;
  uint32_t checkpoint_seconds = 0;  // Or never.
  uint32_t keep_checkpoints = kDefaultKeptCheckpoints;
  bool temporary_checkpoints = false;
  bool until_input_ends = false;
};

// As in "--weight-decay".
std::string FlagFor(std::string setting);

absl::Status Up(const Arguments& arguments);
absl::Status Status(const Arguments& arguments);
absl::Status Ping(const Arguments& arguments);
absl::Status Drain(const Arguments& arguments);
absl::Status Abandon(const Arguments& arguments);
absl::Status Groups(const Arguments& arguments);
absl::Status Tables(const Arguments& arguments);
absl::Status Create(const Arguments& arguments);
absl::Status Alter(const Arguments& arguments);
absl::Status Copy(const Arguments& arguments);
absl::Status Rename(const Arguments& arguments);
absl::Status Shrink(const Arguments& arguments);
absl::Status Drop(const Arguments& arguments);
absl::Status Get(const Arguments& arguments);

absl::Status Checkpoints(const Arguments& arguments);
absl::Status DeleteCheckpoint(const Arguments& arguments);
absl::Status Verify(const Arguments& arguments);
absl::Status Salvage(const Arguments& arguments);

}  // namespace sherwood::cli
