#pragma once

#include <atomic>
#include <stop_token>

#include "server/checkpoints/checked_restores.h"
#include "server/durability/durability.h"
#include "server/shard/shard.h"

namespace sherwood {

// Reads all that a restore would load on this server, and changes nothing. So
// it finds damage, and learns exactly how much memory and disk the rows need.
// For one thread at a time.
class RestoreCheck {
 public:
  struct Table {
    TableConfig config;       // As it will be.
    uint64_t since = 0;       // The id of a base that the table equals, or 0.
    bool is_guarded = false;  // Its writes must not be rolled back.
  };

  RestoreCheck(Shard& shard, const Durability& durability,
               Checkpoint checkpoint, std::vector<Table> tables);

  // The size of the files that it will read.
  absl::StatusOr<uint64_t> FileBytes();

  absl::Status Run(const std::stop_token& stop,
                   std::atomic<uint64_t>& done_bytes);

  // These two are for after that has succeeded. The first gives the guarded
  // tables that the restore would roll back.
  const std::vector<std::string>& written() const { return written_; }
  std::unique_ptr<CheckedRestore> TakeResult() { return std::move(result_); }

 private:
  // What the server would hold after the restore.
  struct Holding {
    size_t bytes = 0;
    size_t evictable_bytes = 0;  // Of those, what could be evicted.
  };

  Checkpoint::Selection SelectionOf(const Table& table) const;
  absl::Status Count(const Table& table, const std::stop_token& stop,
                     std::atomic<uint64_t>& done_bytes);
  size_t BytesFor(const TableConfig& config, Tier tier,
                  const std::vector<uint64_t>& counts) const;
  Holding HoldingAfter() const;
  size_t RoomBytes() const;
  absl::Status CheckDisk() const;

  Shard& shard_;
  const Durability& durability_;
  const std::shared_ptr<const Shard::Duties> duties_;
  const KeyRange keys_;
  std::vector<Table> tables_;
  std::unique_ptr<CheckedRestore> result_;
  std::vector<std::string> written_;
};

}  // namespace sherwood
