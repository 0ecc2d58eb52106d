#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "batch/routed_keys.h"
#include "storage/served/served_store.h"

namespace sherwood {

class RowMap;

// One table on a follower. A row is its weights alone, in the table's
// precision. No pointer to a row leaves it.
//
// An *overlay* reads as its *base* does, except for the keys that have been put
// in it or erased from it, and holds only those. So the base's readers see no
// change. No key is both put and erased, and an overlay is filled before any
// other thread reads it.
class ServedTable {
 public:
  // ServedStore calls these.
  ServedTable(ServedStore& store, WeightCodec codec, Layout layout);
  explicit ServedTable(std::shared_ptr<ServedTable> base);
  ~ServedTable();

  // Copies out the weights of the routed keys, or zeros for a key with no row.
  // `found` may be null. The tables belong to one store, which has as many
  // slots as `routed`.
  static void Read(std::span<const ServedTable* const> tables,
                   const RoutedKeys& routed, std::span<float> rows,
                   bool* found);

  // Returns up to `limit` of a slot's keys that follow `after`, as far as
  // `last_hash`, in an order that nothing changes. It appends their weights.
  std::vector<Key> Scan(uint32_t slot, std::optional<Key> after,
                        uint64_t last_hash, size_t limit,
                        std::vector<float>& weights) const;
  // Returns the keys that would be in `slot` if there were `slots`, which is
  // any power of two.
  std::vector<Key> KeysIn(uint32_t slots, uint32_t slot) const;

  // Put and Erase are fastest with keys that are in order of slot. The keys are
  // distinct. With no memory for some new ones, Put still writes the rest, and
  // is RESOURCE_EXHAUSTED.
  absl::Status Put(std::span<const Key> keys, const float* weights);
  void Erase(std::span<const Key> keys);

  // Saves an empty slot from growing in steps, unless there is no memory.
  void Reserve(uint32_t slot, size_t rows);

  // Moves the changes in one slot of an overlay to its base, which nobody else
  // may read any more. The overlay reads as before, even if memory runs out.
  absl::Status MergeIntoBase(uint32_t slot);
  // The base is null unless this is an overlay.
  const std::shared_ptr<ServedTable>& base() const { return base_; }

  // Tables with the same order id, such as an overlay and its base, are scanned
  // in the same order. The id reveals nothing of that order.
  uint64_t order_id() const { return order_id_; }
  const WeightCodec& codec() const { return codec_; }
  uint32_t dim() const { return codec_.dim(); }
  uint64_t size() const { return size_; }
  uint64_t bytes() const {
    return account_.used_bytes() + (base_ ? base_->account_.used_bytes() : 0);
  }
  // How many incoming rows had weights too large for the precision.
  uint64_t clamped() const {
    return clamped_ + (base_ ? base_->clamped_.load() : 0);
  }

 private:
  friend ServedStore;

  // Calls visit(slot, keys) for each run of keys that share a slot, under its
  // lock. Runs are short enough that readers hardly wait.
  template <typename Visit>
  void ForEachRun(std::span<const Key> keys, Visit visit);
  // Returns the map that has the key's row, if there is one.
  const RowMap& MapOf(uint32_t slot, Key key) const;
  bool IsInBase(Key key) const;
  std::vector<Key> KeysAfter(uint32_t slot, std::optional<Key> after,
                             uint64_t last_hash, size_t limit) const;
  // Calls write() again if it finds no memory, and some can be freed.
  absl::Status WithRoom(absl::FunctionRef<bool()> write);
  bool TryMerge(uint32_t slot);
  bool TryPut(std::span<const Key> keys, const float* weights);
  void Tighten();
  // Returns whether any block has moved.
  bool MoveBlocks(const RowMemory::Moves& moves);

  ServedStore& store_;
  const WeightCodec codec_;
  const uint64_t seed_;
  const uint64_t order_id_;
  const std::shared_ptr<ServedTable> base_;
  // The base's keys that an overlay lacks, by slot.
  std::vector<absl::flat_hash_set<Key>> erased_;
  RowMemory::Account account_;
  std::vector<RowMap> maps_;  // By slot.
  std::atomic<uint64_t> size_ = 0;
  std::atomic<uint64_t> clamped_ = 0;
};

}  // namespace sherwood
