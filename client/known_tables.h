#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/mutex.h"
#include "core/table_record.h"

namespace sherwood::internal {

using Record = std::shared_ptr<const TableRecord>;

// What has become of tables since their handles were made: altered, or replaced
// by a restore, or lost and made anew. Calls go to the latest. Thread-safe.
class KnownTables {
 public:
  Record Latest(const Record& record) const {
    const MutexLock lock(mutex_);
    const auto found = by_id_.find(record->id);
    return found == by_id_.end() ? record : found->second;
  }

  // Notes that `record` is a version of table `id`, or has taken its place.
  void Note(uint64_t id, const TableRecord& record) {
    const auto latest = std::make_shared<const TableRecord>(record);
    const MutexLock lock(mutex_);
    by_id_.try_emplace(id, latest);
    by_id_.try_emplace(record.id, latest);
    for (auto& [handle_id, known] : by_id_) {
      if (known->id == record.id ? known->version < record.version
                                 : known->id == id)
        known = latest;
    }
  }

  // Returns the tables that this client's handles with this name now refer to.
  std::vector<Record> Named(const std::string& name) const {
    std::vector<Record> records;
    const MutexLock lock(mutex_);
    for (const auto& [id, known] : by_id_) {
      if (known->id == id && known->config.name == name)
        records.push_back(known);
    }
    return records;
  }

  // These keep the names of the tables that this client has had handles on.
  void NoteOpened(const std::string& name) {
    const MutexLock lock(mutex_);
    opened_.insert(name);
  }
  std::set<std::string> opened() const {
    const MutexLock lock(mutex_);
    return opened_;
  }

 private:
  mutable Mutex mutex_;
  absl::flat_hash_map<uint64_t, Record> by_id_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> opened_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
