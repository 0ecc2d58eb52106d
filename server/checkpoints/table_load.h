#pragma once

#include <atomic>
#include <stop_token>

#include "server/checkpoints/load_writer.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood {

// Returns the keys of some of the shard's slots, which are in order.
KeyRange KeysOf(const Shard& shard, std::span<const uint32_t> slots);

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
  TableLoad(Engine& engine, const Durability& durability, Catalog::Table table,
            const Share& share, Checkpoint& checkpoint,
            const Manifest::Table& saved, Progress& progress,
            std::stop_token stop);

  // A load calls EraseOld and then Load. `since` is the id of a base that the
  // table equals, or 0. All of a restore's tables are erased before any is
  // loaded, so that old rows and new never need memory at once.
  absl::Status EraseOld(uint64_t since);
  // `counts` are what the table will have in memory, if that is known.
  absl::Status Load(uint64_t since, const KeyCounts* counts);

  // Whether the rows' times differ from those in the files.
  bool moved_times() const { return !lags_.empty(); }

 private:
  Checkpoint::Selection SelectionSince(uint64_t since) const;
  absl::Status EraseOld(const Checkpoint::Selection& selection);
  absl::StatusOr<std::vector<Key>> InOtherState(const RowsChunk& chunk) const;
  absl::Status EraseStale(KeyState key_state, const Checkpoint::Stale& stale);
  Bytes Convert(const RowsChunk& chunk);

  Engine& engine_;
  Shard& shard_;
  const Catalog::Table table_;
  const Share share_;
  Checkpoint& checkpoint_;
  const Manifest::Table& saved_;
  const RowFormat saved_format_;
  Progress& progress_;
  LoadWriter writer_;

  // The furthest clock of the servers that the rows come from, and how far
  // behind it each saved slot's was. There are no lags if all are slight.
  TableTime time_;
  std::vector<uint64_t> lags_;
  std::vector<std::byte> converted_;
};

}  // namespace sherwood
