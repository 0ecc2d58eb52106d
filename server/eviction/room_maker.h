#pragma once

#include <atomic>

#include "core/mutex.h"
#include "server/eviction/evictor.h"

namespace sherwood {

// Keeps tables that have an eviction policy taking new keys while memory is
// short. The caller holds no slot's lock. Thread-safe.
//
// A *holding* is one tier of one such table in one slot. It makes room by
// evicting its own keys, unless it is much smaller than the largest. Then it
// grows, and the largest shrinks. So tables come to share the memory evenly.
class RoomMaker {
 public:
  explicit RoomMaker(Shard& shard) : shard_(shard) {}

  // For a push or an assign.
  void BeforeWrite(WriteKind kind, const TableList::Entry& table, uint32_t slot,
                   const TableWrite& write);

  // A load or a replay must lose nothing, so this only packs all maps tighter.
  void BeforeLoad();
  // The same, whenever memory is short, and not only once it has grown.
  void Pack() ABSL_LOCKS_EXCLUDED(mutex_);

  // For now and then. Shrinks a holding if rows take more than they may, as
  // when the limit has fallen, and returns whether it did.
  bool Review() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Holding {
    TableList::Table table;
    uint32_t slot = 0;
    Tier tier = kRows;
    size_t weight = 0;
  };

  bool MayGrow(size_t weight, size_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  Holding FindLargest();
  void Shrink(const Holding& holding) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Shard& shard_;
  std::atomic<size_t> largest_weight_ = 0;  // Roughly.
  Mutex mutex_;  // Taken before a slot's, or the catalog's for a lookup.
  std::atomic<size_t> packed_bytes_ =
      0;  // The footprint after the last packing.
};

}  // namespace sherwood
