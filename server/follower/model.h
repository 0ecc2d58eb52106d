#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/table_record.h"
#include "storage/served/served_table.h"

namespace sherwood {

// The tables that a follower serves at one moment. A call holds one model from
// start to end, and a published model's list never changes.
//
// A table's id comes from its name and dim. So it is the same on every
// follower, and a client's handle lasts through whatever replaces the table.
class Model {
 public:
  struct Table {
    TableRecord record;
    std::shared_ptr<const ServedTable> rows;
    uint64_t origin;
  };

  // `source` is the table as the source has it. `origin` changes when all its
  // rows are replaced: it is the id of a checkpoint, or of a cluster's table.
  void Add(const TableRecord& source, std::shared_ptr<const ServedTable> rows,
           uint64_t origin);
  // Notes a table that is still being loaded.
  void Expect(const std::string& name, uint32_t dim);
  // Until this is called, any table may yet come.
  void Complete() { is_complete_ = true; }

  // Find fails with UNAVAILABLE for a table that may yet come, and NOT_FOUND
  // for any other.
  absl::StatusOr<const Table*> Find(uint64_t id) const;
  absl::StatusOr<const Table*> Find(const std::string& name) const;

  // Reads rows as ServedTable::Read does.
  static void Read(std::span<const Table* const> tables,
                   const RoutedKeys& routed, std::span<float> rows,
                   bool* found);

  const std::map<std::string, Table>& tables() const { return tables_; }
  bool is_complete() const { return is_complete_; }
  // The version is the same on any follower whose tables have the same origins.
  uint64_t version() const { return version_; }

 private:
  std::map<std::string, Table> tables_;
  std::set<std::string> expected_;
  absl::flat_hash_map<uint64_t, std::string> names_;  // Expected ones too.
  bool is_complete_ = false;
  uint64_t version_ = 0;
};

}  // namespace sherwood
