#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/table_record.h"
#include "storage/file/encoding.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// One version of a server's catalog.
class TableList {
 public:
  // How far this server has got with a table's origin.
  struct Loading {
    // The checkpoint that a live restore may build on, or 0.
    uint64_t BaseFor(uint64_t restore) const {
      return partial_restore == 0 || partial_restore == restore ? holds : 0;
    }

    // For a draft, whether this server's share is filled.
    bool available = true;
    uint64_t holds = 0;  // The checkpoint that was last loaded whole, if any.
    uint64_t finished_restore = 0;
    // A restore that has changed some rows since.
    uint64_t partial_restore = 0;
    // The failure is not stored, so a restart tries again.
    uint64_t failed_restore = 0;
    absl::Status failure;
  };

  // One version of a table. Holding it keeps the rows alive through a drop.
  struct Entry {
    bool available() const { return !record.is_draft && loading.available; }
    bool loaded() const {
      return !record.is_draft &&
             loading.finished_restore == record.origin.restore_id;
    }
    // Returns OK if the latest restore has not failed here.
    absl::Status failure() const {
      return loading.failed_restore == record.origin.restore_id
                 ? loading.failure
                 : absl::OkStatus();
    }

    bool needs_load() const {
      return !record.is_draft && !loaded() && failure().ok();
    }

    TableRecord record;
    std::shared_ptr<StoredTable> rows;
    Loading loading;
  };
  using Table = std::shared_ptr<const Entry>;

  enum Fate : uint8_t { kDropped, kReplaced };

  // Whether the two would be stored alike.
  bool operator==(const TableList& other) const;

  absl::StatusOr<Table> Find(uint64_t id) const;
  Table Find(const std::string& name) const;  // Or null.
  const std::map<std::string, Table>& by_name() const { return by_name_; }

  // Adds an entry, in place of any table with its name or its id.
  absl::Status Put(const Entry& entry);
  void Remove(uint64_t id, Fate fate);

  void Encode(Encoder& out) const;
  static TableList Decode(Decoder& in);

 private:
  absl::flat_hash_map<uint64_t, Table> by_id_;
  std::map<std::string, Table> by_name_;
  // Tables that have gone are remembered, so that a slow caller cannot install
  // a table again after it has gone.
  absl::flat_hash_map<uint64_t, Fate> gone_;
  std::deque<uint64_t> gone_order_;
};

}  // namespace sherwood
