#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "core/mutex.h"
#include "core/table_record.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// This server's tables. admin.proto has the rules. Thread-safe.
class Catalog {
 public:
  // One version of a table. Holding it keeps the rows alive through a drop.
  struct Entry {
    TableRecord record;
    std::shared_ptr<StoredTable> rows;
  };
  using Table = std::shared_ptr<const Entry>;

  Catalog(uint32_t slots, RowMemory& memory) : slots_(slots), memory_(memory) {}

  // These two decide, so only shard 0 calls them. `config` is complete.
  absl::StatusOr<TableRecord> Create(const TableConfig& config, bool ready);
  absl::StatusOr<TableRecord> Alter(uint64_t id, const Optimizer& optimizer);

  absl::StatusOr<TableRecord> Install(TableRecord record,
                                      bool accept_data_loss);

  // Returns the table, if this server had it.
  Table Drop(uint64_t id);

  // NOT_FOUND if it was dropped, DATA_LOSS if this server never knew it.
  absl::StatusOr<Table> Find(uint64_t id) const;
  absl::StatusOr<Table> Find(const std::string& name) const;

  // In order of name.
  std::vector<Table> List() const;

 private:
  absl::StatusOr<Table> FindLocked(uint64_t id) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<TableRecord> Add(const TableRecord& record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  TableRecord Put(const TableRecord& record, std::shared_ptr<StoredTable> rows)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint32_t slots_;
  RowMemory& memory_;
  mutable SharedMutex mutex_;  // Never held with a slot's.
  absl::flat_hash_map<uint64_t, Table> by_id_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Table> by_name_ ABSL_GUARDED_BY(mutex_);
  // So that a slow caller cannot install a table again after its drop.
  absl::flat_hash_set<uint64_t> dropped_ ABSL_GUARDED_BY(mutex_);
  std::deque<uint64_t> drop_order_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
