#pragma once

#include <atomic>
#include <list>

#include "server/checkpoints/demand.h"
#include "server/checkpoints/load_writer.h"
#include "server/checkpoints/row_converter.h"
#include "server/checkpoints/task.h"

namespace sherwood {

// Fills this server's share of a draft from another table, for one slot map.
// It takes a slot at a time, each as it was at one moment, while writes go on.
// Destroying it stops the work. For one thread at a time.
class TableCopy {
 public:
  TableCopy(Engine& engine, const Durability& durability, Catalog::Table source,
            Catalog::Table draft,
            std::shared_ptr<const SlotAssignment> assignment);

  // Sets the memory aside for all the slots that this server holds, unless that
  // would cost other tables rows or the disk has no room.
  absl::Status Claim();

  // The first call starts the work. The progress is finished once the rows are
  // durable, and every copy of their slots has them.
  absl::StatusOr<TaskProgress> Poll();

  uint64_t map_epoch() const { return assignment_->map.epoch; }

 private:
  absl::Status Run(const std::stop_token& stop,
                   std::atomic<uint64_t>& done_bytes);
  absl::Status CopySlot(uint32_t slot, LoadWriter& writer,
                        std::atomic<uint64_t>& done_bytes);
  absl::Status Write(KeyState key_state, const RowBatch& rows,
                     LoadWriter& writer);
  absl::Status CheckSource() const;
  absl::Status CheckFits(Demand more) const;
  absl::Status CheckDisk(Demand demand) const;

  Engine& engine_;
  Shard& shard_;
  const Durability& durability_;
  const Catalog::Table source_;
  const Catalog::Table draft_;
  const std::shared_ptr<const SlotAssignment> assignment_;
  RowConverter converter_;
  // What each slot that has been reached must have in memory.
  KeyCounts counts_;
  std::list<RowMemory::Claim> claims_;
  std::atomic<uint64_t> activity_ = 0;
  std::optional<Task> task_;
};

}  // namespace sherwood
