#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <thread>

#include "server/checkpoints/saver.h"
#include "server/checkpoints/table_load.h"
#include "server/durability/durability.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood {

// Loads each table whose record names a restore that this server has not
// finished. The catalog is its only input, so after a crash it goes on where it
// was. Rows arrive as ordinary mutations. Thread-safe.
class Loader {
 public:
  Loader(Shard& shard, CheckpointDirectory directory, Saver& saver,
         const Durability& durability);

  // Finished once these tables are loaded, and durable. It has no total.
  absl::StatusOr<TaskProgress> Poll(std::span<const uint64_t> table_ids) const;

 private:
  void Run(const std::stop_token& stop);
  absl::Status Load(const Catalog::Table& table, const TableLoad::Share& share,
                    const std::stop_token& stop);
  void Finish(uint64_t id, const Origin& origin,
              std::span<const uint32_t> slots, absl::Status status);

  Shard& shard_;
  const CheckpointDirectory directory_;
  Saver& saver_;
  const Durability& durability_;
  TableLoad::Progress progress_;
  // For the thread alone.
  std::unique_ptr<Checkpoint> checkpoint_;
  uint64_t restore_id_ = 0;

  std::jthread thread_;
};

}  // namespace sherwood
