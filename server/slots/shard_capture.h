#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "server/slots/row_spool.h"
#include "server/slots/shard.h"
#include "storage/checkpoint/rows_file.h"

namespace sherwood {

// Writes tables to a file as they were when this object was made, while writes
// go on. That moment is the same for all tables in a slot.
class ShardCapture {
 public:
  struct Source {
    Catalog::Table table;  // Its rows are left out if they go before Run ends.
    SaveIds ids;
  };
  using OnSlot = std::function<void(const SlotHistory&)>;

  // Beginning touches no row. A table's tag is its place among `sources`.
  // `on_slot` is called at each slot's moment, and `on_stall` is as in
  // RowSpool. `saves` is 0 for a snapshot, and otherwise the number of saves
  // that share the memory for spools.
  ShardCapture(Shard& shard, std::span<const uint32_t> slots,
               std::span<const Source> sources, RowsWriter& writer,
               const OnSlot& on_slot = {}, RowSpool::OnStall on_stall = {},
               size_t saves = 0);
  ShardCapture(const ShardCapture&) = delete;
  ~ShardCapture();

  // Adds total_bytes() to `done_bytes`, as it goes.
  absl::Status Run(const std::stop_token& stop,
                   std::atomic<uint64_t>& done_bytes);

  // The size of all the rows that the capture looks at.
  uint64_t total_bytes() const { return total_bytes_; }
  TableUsage usage(uint32_t tag) const;
  // These return a value for each slot. Only a snapshot has cold digests.
  std::vector<TableUsage> usages(uint32_t tag) const;
  std::vector<uint64_t> cold_digests(uint32_t tag) const;
  // The table's time. No captured row was written later.
  TableTime time(uint32_t tag) const { return tables_[tag].time; }
  std::vector<bool> whole_slots(uint32_t tag) const;

 private:
  struct Share {
    uint32_t slot;
    TableUsage usage;
    Capture capture;
    bool is_whole = false;
    uint64_t cold_digest = 0;
  };
  struct Table {
    std::weak_ptr<StoredTable> rows;
    std::vector<Share> shares;  // Never resized: the slots point at them.
    TableTime time;
  };

  absl::Status Write(StoredTable& table, KeyState key_state, Share& share,
                     RowBatch& batch, std::atomic<uint64_t>& done_bytes);
  absl::Status WriteIndex(StoredTable& table, uint32_t tag,
                          std::atomic<uint64_t>& done_bytes);

  Shard& shard_;
  RowsWriter& writer_;
  RowSpool spool_;
  std::vector<Table> tables_;
  uint64_t total_bytes_ = 0;
};

}  // namespace sherwood
