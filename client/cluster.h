#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/calls/acknowledged.h"
#include "client/calls/writer_pool.h"
#include "client/known_tables.h"
#include "client/transport/channel.h"
#include "core/slot_map.h"
#include "sherwood/client_options.h"

namespace sherwood::internal {

// Checks the options, and opens a channel to each of a comma-separated list.
absl::StatusOr<std::vector<std::unique_ptr<Channel>>> OpenChannels(
    const std::string& servers, const ClientOptions& options);

// What a client knows of its servers. Thread-safe.
class Cluster {
 public:
  // Checks that the servers are one whole cluster.
  static absl::StatusOr<std::shared_ptr<Cluster>> Connect(
      const std::string& servers, const ClientOptions& options);

  Cluster(const ClientOptions& options,
          std::vector<std::unique_ptr<Channel>> shards, SlotMap slot_map,
          uint64_t server_time_us);

  SteadyClock::time_point Deadline() const {
    return SteadyClock::now() + options.timeout;
  }
  std::vector<uint32_t> SlotsOf(uint32_t shard) const;

  // Shard 0, which decides, and the rest.
  Channels first() const { return Channels(shards).first(1); }
  Channels others() const { return Channels(shards).subspan(1); }

  // For a call that is not routed by key.
  std::vector<SlotMark> MarksToCheck() const;

  const ClientOptions options;
  const std::vector<std::unique_ptr<Channel>> shards;
  const SlotMap slot_map;
  WriterPool writers;
  Acknowledged acknowledged;
  KnownTables known_tables;
};

}  // namespace sherwood::internal
