#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/mix.h"
#include "sherwood/key.h"
#include "storage/memory/row_memory.h"
#include "storage/table/buckets.h"
#include "storage/table/row.h"

namespace sherwood {

// The value sizes that have a map type. A row takes the first that holds it.
inline constexpr size_t kValueSizes[] = {4,  8,  12, 16, 24, 32, 40,  44,  48,
                                         56, 64, 72, 76, 80, 96, 112, 136, 144};
constexpr size_t ValueSizeFor(size_t bytes) {
  return *std::ranges::lower_bound(kValueSizes, bytes);
}
inline constexpr size_t kMaxInlineRowBytes = 144;
// Value sizes of the maps that hold packed-row indices and waiting keys.
inline constexpr size_t kIndexBytes = sizeof(uint32_t);
inline constexpr size_t kWaitingBytes = sizeof(RowMetadata);

// How `count` maps share, in order, the hashes that have one prefix of `depth`
// bits. Buckets are in hash order too, so moving rows to a larger segment of
// maps reads and writes memory front to back.
struct Spread {
  uint8_t depth = 0;
  uint8_t count = 0;

  uint32_t MapOf(uint64_t hash) const {
    return ScaleHash(hash << depth, count);
  }
  // The lowest hash that goes to a map, among those with the prefix of `hash`.
  // For map `count` it is the first of the next prefix, or 0.
  uint64_t FirstIn(uint32_t map, uint64_t hash) const {
    const uint64_t prefix = hash & ~(UINT64_MAX >> depth);
    return prefix +
           (((uint64_t{map} << 32) + count - 1) / count << (32 - depth));
  }
  // Where the hash lies within its map's share, as a fraction of 2^64.
  uint64_t Within(uint64_t hash) const {
    return ((hash << depth) >> 32) * count << 32;
  }
};

// The hash that places keys in maps. It is seeded for each process: with the
// routing hash, one slot's keys would share their leading bits, and chosen keys
// could force endless growth.
inline uint64_t BucketHash(Key key, uint64_t seed) { return Mix64(key ^ seed); }

// A robin-hood map that fills one block, and never grows. Its subclasses are
// the only code that is compiled for each value size. Lookups read the block
// alone: see Buckets.
class BlockMap {
 public:
  // No map is filled beyond this load. Its owner replaces it with a larger one
  // well before that, memory allowing.
  static constexpr float kFullLoad = 0.95F;

  // Nobody can guess which keys collide, but a scan shows it, since its pages
  // are in order of hash. Such keys *clog* a map that is far from full, and
  // make each operation slow. Random keys never lie this far from home.
  static constexpr int kCloggedDistance = 512;

  // A row's bucket starts with 4 bytes of tsl::robin_map's own.
  static constexpr size_t BucketBytes(size_t value_bytes) {
    return (value_bytes > kWaitingBytes ? 4 : 0) + sizeof(Key) + value_bytes;
  }

  // `value_bytes` is one of kValueSizes.
  static std::unique_ptr<BlockMap> Make(size_t value_bytes, Block block,
                                        uint64_t seed, Spread spread);
  virtual ~BlockMap() = default;

  const Buckets& buckets() const { return buckets_; }
  const Block& block() const { return block_; }
  size_t size() const { return size_; }

  // Inserts a key that is absent, and returns its value, or null if the map is
  // full, or clogged. The value is uninitialized, and stays in place until the
  // next Insert or Erase.
  std::byte* Insert(Key key, uint64_t hash);
  // The key must be present.
  void Erase(Key key, uint64_t hash);

  // Calls visit(key, value).
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (size_t at = 0; at < buckets_.count; ++at) {
      if (buckets_.tags()[at] != 0)
        visit(Buckets::KeyOf(buckets_.Value(at)), buckets_.Value(at));
    }
  }

  // Copies every entry of `from` to its place in `to`: the empty maps of one
  // segment, or of its two halves, or one map that is like the only one of
  // `from`. Returns false if one of those fills, or gets keys well over
  // `most_distance` from home.
  using Segment = std::span<const std::unique_ptr<BlockMap>>;
  static bool Copy(Segment from, Segment to, int most_distance);

 protected:
  struct Moved {
    Key key;
    const std::byte* value;
    uint64_t hash;
  };

  BlockMap(Block block, size_t value_bytes, uint64_t seed, Spread spread);

  uint32_t HomeOf(uint64_t hash) const {
    return ScaleHash(spread_.Within(hash), buckets_.count);
  }

  const Block block_;
  const Buckets buckets_;
  const uint64_t seed_;
  const Spread spread_;

 private:
  // Add and Remove keep the tags up to date. The caller has checked for room.
  virtual std::byte* Add(Key key, uint64_t hash) = 0;
  virtual void Remove(Key key, uint64_t hash) = 0;
  // AddAll may leave the tags out of date until Retag.
  virtual void AddAll(std::span<const Moved> entries) = 0;
  virtual void Retag() {}
  // Returns how far a bucket is from its key's home, or -1 for an empty bucket.
  virtual int DistanceAt(uint32_t index) const = 0;

  bool Take(std::span<const Moved> entries, int most_distance);
  bool HasDistanceOver(int limit) const;

  const uint16_t capacity_;
  uint16_t size_ = 0;
  uint16_t unaudited_ = 0;  // Insertions since the last check for clogging.
};

}  // namespace sherwood
