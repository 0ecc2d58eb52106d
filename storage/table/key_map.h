#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/prefetch.h"
#include "storage/table/block_map.h"

namespace sherwood {

// A map from keys to values of one size, which grows in small, bounded steps.
//
// The leading bits of a key's hash pick a *group* of 4 to 7 BlockMaps. A group
// that fills is rebuilt with one map more, so it grows by 14 to 25%. An eighth
// map doubles the block size instead or, at the largest size, splits the group
// in two. No step moves more than 1.75 MiB, however large the table is. Maps of
// indices are a small part of their table, so they grow two at a time, and are
// rebuilt half as often.
//
// While memory is short, a group grows only once one of its maps is full.
//
// The const methods may run concurrently.
class KeyMap {
 public:
  // How full maps are kept while memory is short.
  static constexpr double kTightLoad = 0.88;

  struct Entry {
    Key key;
    std::byte* value;
  };

  // The run of hashes that one map holds.
  struct Stretch {
    // Its part of a number of keys that are spread over all hashes.
    size_t ShareOf(size_t keys) const { return keys / parts; }

    size_t size = 0;
    size_t parts = 1;  // It is one of this many.
    uint64_t first = 0;
    std::optional<uint64_t> next;  // The first hash of the next.
  };

  // `seed` must be secret. `stagger` differs between maps that fill together.
  KeyMap(RowMemory& memory, size_t value_bytes, uint64_t seed,
         uint32_t stagger);

  // Where a search starts.
  struct Home {
    Buckets buckets;
    uint32_t index;
  };

  // The key's value, or null. It stays in place until the next Insert or Erase.
  // RowFinder is faster for many keys.
  std::byte* Find(Key key) const {
    if (size_ == 0) return nullptr;
    const auto [buckets, home] = HomeOf(HashOf(key));
    return buckets.Find(key, home);
  }

  // These two are for a map that is not empty. The first starts loading what
  // the second reads.
  void PrefetchGroup(uint64_t hash) const {
    Prefetch(&directory_[EntryOf(hash)]);
  }
  Home HomeOf(uint64_t hash) const {
    const Group& group = directory_[GroupOf(hash)];
    return {{group.blocks[group.spread.MapOf(hash)], group.buckets,
             bucket_bytes_, value_bytes_},
            ScaleHash(group.spread.Within(hash), group.buckets)};
  }

  // Starts loading the buckets that inserting a key, just found absent, moves.
  void PrefetchInsert(Key key) const;

  // For a key that is absent. The value is uninitialized. Null if there is no
  // memory, and then nothing has changed.
  std::byte* Insert(Key key, RowMemory::Purpose purpose);

  // For a key that is present.
  void Erase(Key key);

  // Up to `limit` keys that follow `after` in the order of their hashes, which
  // nothing that happens to the map changes.
  std::vector<Key> KeysAfter(std::optional<Key> after, size_t limit) const;

  // Appends entries whose hashes run from `first` on: those of one map, or
  // about `limit` if that is fewer. Returns the hash to go on from, if any are
  // left.
  std::optional<uint64_t> EntriesFrom(uint64_t first, size_t limit,
                                      std::vector<Entry>& entries) const;
  Stretch StretchAt(uint64_t hash) const;
  uint64_t HashOf(Key key) const { return BucketHash(key, seed_); }

  // Saves an empty map from growing in steps. It may do less if memory is
  // short.
  void Reserve(size_t keys);

  // Makes the group that has this hash as small as its keys allow, at `load`.
  void Compact(uint64_t hash, double load);

  // How many keys, evenly spread, fill the smallest group to kTightLoad.
  size_t capacity() const { return capacity_; }
  size_t size() const { return size_; }
  size_t bytes() const { return bytes_; }

 private:
  static constexpr uint8_t kMostMaps = 7;

  struct Shape {
    uint8_t count = 0;
    uint8_t block_bits = 0;

    size_t bytes() const { return size_t{count} << block_bits; }
  };

  // The directory has an entry for each prefix of `depth_` bits. A group with a
  // shorter prefix lives in the first of its entries, and the rest hold only
  // its depth.
  struct alignas(64) Group {
    Spread spread;
    uint8_t block_bits = 0;
    uint16_t buckets = 0;  // In each map.
    // With these, the first cache line is all that a lookup needs.
    std::array<std::byte*, kMostMaps> blocks = {};
    std::array<std::unique_ptr<BlockMap>, kMostMaps> maps;
    int32_t room = 0;  // Keys that it takes before it grows.
  };

  size_t EntryOf(uint64_t hash) const { return hash >> 1 >> (63 - depth_); }
  size_t GroupOf(uint64_t hash) const {
    const size_t entry = EntryOf(hash);
    return entry & SIZE_MAX << (depth_ - directory_[entry].spread.depth);
  }
  Shape After(Shape shape) const;
  size_t BucketsOf(Shape shape) const;
  int32_t GrowsAt(Shape shape, size_t index) const;
  bool Grow(size_t index, RowMemory::Purpose purpose);
  bool Rebuild(size_t index, Shape shape, RowMemory::Purpose purpose,
               int most_distance);
  std::vector<std::unique_ptr<BlockMap>> MakeMaps(Shape shape, Spread spread,
                                                  RowMemory::Purpose purpose);
  void Split(size_t index, std::span<std::unique_ptr<BlockMap>> maps,
             uint8_t block_bits);
  void FindCapacity();
  void Install(size_t index, std::span<std::unique_ptr<BlockMap>> maps,
               uint8_t depth, uint8_t block_bits);

  std::vector<Group> directory_;
  uint64_t seed_;
  uint8_t depth_ = 0;
  uint8_t value_bytes_;
  uint8_t bucket_bytes_;
  uint32_t stagger_;
  size_t size_ = 0;  // Lookups read no further than this.
  size_t bytes_ = 0;
  size_t capacity_ = 0;
  RowMemory* memory_;
};

}  // namespace sherwood
