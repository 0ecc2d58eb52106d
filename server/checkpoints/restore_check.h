#pragma once

#include <atomic>
#include <stop_token>

#include "server/checkpoints/checked_restores.h"
#include "server/durability/durability.h"
#include "server/slots/shard.h"

namespace sherwood {

// Reads all that a restore would load on this server, and changes nothing. So
// it finds damage, and learns exactly how much memory and disk the rows need.
// For one thread at a time.
class RestoreCheck {
 public:
  struct Table {
    TableConfig config;  // The settings after the restore.
    std::string saved_name;
    bool keeps_rows_whole = false;
    uint64_t since = 0;       // The id of a base that the table equals, or 0.
    bool is_guarded = false;  // Its writes must not be rolled back.
    // The table is unchanged since a restore of this checkpoint, or of an
    // earlier one.
    bool is_behind = false;
    uint64_t changes = 0;  // TableCounters::changes before the comparison.
  };

  RestoreCheck(Shard& shard, const Durability& durability,
               Checkpoint checkpoint, std::vector<Table> tables);

  // Returns the size of the files that Run will read.
  absl::StatusOr<uint64_t> FileBytes();

  absl::Status Run(const std::stop_token& stop,
                   std::atomic<uint64_t>& done_bytes);

  // The methods below are for after Run has succeeded.

  // The guarded tables that the restore would roll back.
  const std::vector<std::string>& written() const { return written_; }
  std::unique_ptr<CheckedRestore> TakeResult() { return std::move(result_); }

  // Checks whether later writes have changed the answer, and if not claims the
  // memory. Call it once every server's check has passed, so that a restore
  // that is refused takes nothing from other tables.
  absl::Status Confirm(CheckedRestore& result);

 private:
  // What the server would hold after the restore.
  struct Holding {
    Demand demand;
    size_t bytes = 0;            // The memory of all rows.
    size_t evictable_bytes = 0;  // The part that could be evicted.
  };

  Checkpoint::Selection SelectionOf(const Table& table) const;
  absl::Status Count(Table& table, const std::stop_token& stop,
                     std::atomic<uint64_t>& done_bytes);
  CheckedRestore::Table Weigh(const Table& table, KeyCounts counts) const;
  absl::Status CheckManifest(double deviations);
  Holding HoldingAfter(const CheckedRestore& result) const;
  absl::Status CheckFits(const Holding& holding) const;
  absl::Status CheckMemory(const Holding& holding) const;
  size_t RoomBytes() const;

  Shard& shard_;
  const Durability& durability_;
  const std::shared_ptr<const SlotAssignment> assignment_;
  const KeyRange keys_;
  std::vector<Table> tables_;
  std::unique_ptr<CheckedRestore> result_;
  std::vector<std::string> written_;
};

}  // namespace sherwood
