#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>

#include "core/limits.h"
#include "server/access/options.h"
#include "server/cluster/options.h"
#include "server/durability/options.h"
#include "server/follower/options.h"
#include "server/memory/memory_plan.h"

namespace sherwood {

struct ServerFlags {
  std::string listen = "127.0.0.1:7440";
  std::string unix_socket;
  std::string metrics_listen;
  bool insecure = false;
  AccessOptions access;
  uint32_t shard = 0;
  uint32_t shards = 1;
  uint32_t slots = kDefaultSlots;
  unsigned threads = 0;
  MemoryPlan memory;
  std::string log_level = "info";
  std::string log_format = "text";
  DurabilityOptions durability;
  std::string checkpoint_dir;
  bool checkpoint_dir_on_demand = false;
  uint32_t checkpoint_seconds = 0;  // 0 turns the schedule off.
  uint32_t keep_checkpoints = kDefaultKeptCheckpoints;
  ClusterOptions cluster;
  FollowerOptions follower;
};

// Returns checked flags or, having printed help or an error, an exit code.
std::variant<ServerFlags, int> ParseServerFlags(int argc, char** argv);

}  // namespace sherwood
