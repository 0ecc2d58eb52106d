#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/limits.h"

namespace sherwood::cli {

// The flags of all commands. Each reads its own.
struct Arguments {
  std::string servers = "127.0.0.1:7440";
  double timeout_s = 5;
  bool json = false;
  bool accept_data_loss = false;

  std::string table;
  uint32_t dim = 0;
  std::string optimizer = "sgd";
  std::string initializer = "uniform";
  std::map<std::string, float> settings;  // By their names in core/settings.h.
  std::optional<uint64_t> seed;
  std::string layout = "auto";

  std::vector<std::string> keys;
  bool strings = false;

  uint32_t shards = 1;
  uint16_t port = 7440;
  uint32_t slots = kDefaultSlots;
};

// As in "--weight-decay".
std::string FlagFor(std::string setting);

absl::Status Up(const Arguments& arguments);
absl::Status Status(const Arguments& arguments);
absl::Status Tables(const Arguments& arguments);
absl::Status Create(const Arguments& arguments);
absl::Status Alter(const Arguments& arguments);
absl::Status Drop(const Arguments& arguments);
absl::Status Get(const Arguments& arguments);

}  // namespace sherwood::cli
