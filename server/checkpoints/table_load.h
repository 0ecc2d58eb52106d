#pragma once

#include <atomic>
#include <stop_token>

#include "server/durability/durability.h"
#include "server/shard/shard.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood {

// Makes one server's share of one table what a checkpoint has, through ordinary
// mutations, and within the memory limit. For one thread.
class TableLoad {
 public:
  struct Progress {
    std::atomic<uint64_t> done_bytes = 0;
    std::atomic<uint64_t> activity = 0;
  };

  struct Share {
    std::vector<uint32_t> slots;
    uint64_t map_epoch;  // The load fails with UNAVAILABLE if that changes.
  };

  // The rows of `saved` fit the table.
  TableLoad(Shard& shard, const Durability& durability, Catalog::Table table,
            const Share& share, Checkpoint& checkpoint,
            const Manifest::Table& saved, Progress& progress,
            std::stop_token stop);

  // `since` is the id of a base that the table holds, or 0.
  absl::Status Run(uint64_t since);

  // Whether the rows' times differ from those in the files.
  bool moved_times() const { return !lags_.empty(); }

 private:
  size_t MostKeysToKeep();
  absl::Status EraseOld(const Checkpoint::Selection& selection);
  absl::Status EraseStale(Tier tier, const Checkpoint::Stale& stale);
  Bytes Convert(const RowsChunk& chunk);
  absl::Status Apply(Tier tier, std::span<const Key> keys, Bytes rows);

  Shard& shard_;
  const Durability& durability_;
  const Catalog::Table table_;
  const Share share_;
  Checkpoint& checkpoint_;
  const Manifest::Table& saved_;
  const RowFormat saved_format_;
  Progress& progress_;
  const std::stop_token stop_;

  // The furthest clock of the servers that the rows come from, and how far
  // behind it each saved slot's was. There are no lags if all are slight.
  TableTime time_;
  std::vector<uint64_t> lags_;
  std::vector<std::byte> converted_;
  size_t unflushed_bytes_ = 0;
};

}  // namespace sherwood
