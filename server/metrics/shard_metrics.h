#pragma once

#include <future>
#include <optional>
#include <string>

#include "server/cluster/node.h"
#include "server/durability/durability.h"
#include "server/groups/groups.h"
#include "server/metrics/samples.h"
#include "server/slots/shard.h"
#include "storage/checkpoint/checkpoint_directory.h"

namespace sherwood {

// Reads a recovered shard's tables, log and disks when it is scraped. For one
// thread at a time.
class ShardMetrics {
 public:
  ShardMetrics(Engine& engine, const Durability& durability, Groups& groups,
               Node* node, size_t memory_limit_bytes, std::string data_dir,
               std::optional<CheckpointDirectory> checkpoint_dir)
      : engine_(engine),
        shard_(engine.shard()),
        node_(node),
        durability_(durability),
        groups_(groups),
        memory_limit_bytes_(memory_limit_bytes),
        data_dir_(std::move(data_dir)),
        checkpoint_dir_(std::move(checkpoint_dir)) {}

  void Collect(Samples& samples);

 private:
  struct Listing {
    uint64_t last_checkpoint_us = 0;
    uint64_t free_bytes = 0;
    SteadyClock::time_point good_until;
  };

  static Listing List(const CheckpointDirectory& directory);
  void CollectCluster(Samples& samples) const;
  void CollectTables(Samples& samples) const;
  void CollectGroups(Samples& samples) const;
  void CollectDurability(Samples& samples) const;
  void CollectCheckpoints(Samples& samples);

  Engine& engine_;
  Shard& shard_;
  Node* const node_;  // Null in a fixed cluster.
  const Durability& durability_;
  Groups& groups_;
  const size_t memory_limit_bytes_;
  // Either directory may be absent.
  const std::string data_dir_;
  const std::optional<CheckpointDirectory> checkpoint_dir_;
  std::optional<Listing> listing_;
  // The directory is likely on a network. If it hangs, that must hold up
  // neither a scrape nor the last snapshot, so only the destructor waits for
  // this.
  std::future<Listing> next_listing_;
};

}  // namespace sherwood
