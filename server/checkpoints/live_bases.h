#pragma once

#include <map>

#include "server/slots/shard.h"

namespace sherwood {

// Knows which checkpoint a server's share of a table still equals. A live
// restore of an increment of that one need read only the increment.
// Thread-safe.
//
// A fixed server's catalog has this. An elastic server's catalog is the whole
// cluster's, so that server goes by what it has itself loaded, for as long as
// no slot changes hands.
class LiveBases {
 public:
  explicit LiveBases(const Shard& shard) : shard_(shard) {}

  // The checkpoint's id, or 0.
  uint64_t BaseFor(const Catalog::Entry& table, uint64_t restore) const
      ABSL_LOCKS_EXCLUDED(mutex_) {
    if (!shard_.is_elastic())
      return table.rows->changed() ? 0 : table.loading.BaseFor(restore);
    const uint64_t map_epoch = shard_.assignment()->map.epoch;
    const MutexLock lock(mutex_);
    const auto found = loaded_.find(table.record.config.name);
    if (found == loaded_.end()) return 0;
    const Loaded& loaded = found->second;
    return loaded.table == table.record.id && loaded.map_epoch == map_epoch &&
                   loaded.changes == table.rows->counters().changes
               ? loaded.checkpoint
               : 0;
  }

  // For when an elastic server begins to load a table.
  void Forget(const TableRecord& table) ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    loaded_.erase(table.config.name);
  }

  // For once it has loaded all the slots that it has in that map.
  void Note(const TableRecord& table, uint64_t map_epoch, uint64_t changes)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    loaded_[table.config.name] = {table.id, table.origin.checkpoint.id,
                                  map_epoch, changes};
  }

 private:
  struct Loaded {
    uint64_t table = 0;
    uint64_t checkpoint = 0;
    uint64_t map_epoch = 0;
    uint64_t changes = 0;  // The table's count of them.
  };

  const Shard& shard_;
  mutable Mutex mutex_;  // Taken last.
  // By name, since a restore that is not live gives a table a new id.
  std::map<std::string, Loaded> loaded_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
