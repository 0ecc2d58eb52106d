#pragma once

#include <map>
#include <set>

#include "server/slots/shard.h"

namespace sherwood {

// Knows which checkpoint a server's share of a table still equals. A live
// restore of an increment of that one need read only the increment.
// Thread-safe.
//
// A fixed server's catalog records this. An elastic server's catalog is the
// whole cluster's, so that server goes by what it has itself loaded, for as
// long as no slot changes hands.
class LiveBases {
 public:
  explicit LiveBases(Shard& shard) : shard_(shard) {}

  // Returns the id of a checkpoint whose table `saved_name` equals this table,
  // or 0.
  uint64_t BaseFor(const Catalog::Entry& table, const std::string& saved_name,
                   uint64_t restore) const ABSL_LOCKS_EXCLUDED(mutex_) {
    if (table.record.origin.table != saved_name) return 0;
    if (!shard_.is_elastic())
      return table.rows->changed() ? 0 : table.loading.BaseFor(restore);
    const uint64_t map_epoch = shard_.assignment()->map.epoch;
    const MutexLock lock(mutex_);
    const auto found = loaded_.find(table.record.id);
    if (found == loaded_.end()) return 0;
    const Loaded& loaded = found->second;
    return loaded.saved_name == saved_name && loaded.map_epoch == map_epoch &&
                   loaded.changes == table.rows->counters().changes
               ? loaded.checkpoint
               : 0;
  }

  // Forgets a table that an elastic server begins to load, and any tables that
  // have gone.
  void Forget(const TableRecord& table) ABSL_LOCKS_EXCLUDED(mutex_) {
    std::set<uint64_t> others;
    for (const Catalog::Table& each : shard_.catalog().List())
      others.insert(each->record.id);
    others.erase(table.id);
    const MutexLock lock(mutex_);
    std::erase_if(loaded_, [&](const auto& entry) {
      return !others.contains(entry.first);
    });
  }

  // Notes that the server has loaded all of its slots in this slot map.
  void Note(const TableRecord& table, uint64_t map_epoch, uint64_t changes)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    loaded_[table.id] = {table.origin.table, table.origin.checkpoint.id,
                         map_epoch, changes};
  }

 private:
  struct Loaded {
    std::string saved_name;
    uint64_t checkpoint = 0;
    uint64_t map_epoch = 0;
    uint64_t changes = 0;  // The table's TableCounters::changes.
  };

  Shard& shard_;
  mutable Mutex mutex_;                                        // Taken last.
  std::map<uint64_t, Loaded> loaded_ ABSL_GUARDED_BY(mutex_);  // By table.
};

}  // namespace sherwood
