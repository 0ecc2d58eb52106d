#pragma once

#include <string>

#include "server/durability/durability.h"
#include "server/metrics/samples.h"
#include "server/shard/shard.h"

namespace sherwood {

// Reads a recovered shard's tables, log and disks when it is scraped. For one
// thread at a time.
class ShardMetrics {
 public:
  // Either directory may be empty.
  ShardMetrics(Shard& shard, const Durability& durability, std::string data_dir,
               std::string checkpoint_dir)
      : shard_(shard),
        durability_(durability),
        data_dir_(std::move(data_dir)),
        checkpoint_dir_(std::move(checkpoint_dir)) {}

  void Collect(Samples& samples);

 private:
  void CollectTables(Samples& samples) const;
  void CollectDurability(Samples& samples) const;
  void CollectCheckpoints(Samples& samples);

  Shard& shard_;
  const Durability& durability_;
  const std::string data_dir_;
  const std::string checkpoint_dir_;
  uint64_t last_checkpoint_us_ = 0;
  SteadyClock::time_point next_listing_;
};

}  // namespace sherwood
