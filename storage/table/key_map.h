#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/prefetch.h"
#include "storage/table/block_map.h"

namespace sherwood {

inline std::optional<uint64_t> HashAfter(uint64_t last) {
  return last == UINT64_MAX ? std::nullopt : std::optional(last + 1);
}

// The run of hashes that one map holds.
struct HashRange {
  // Returns the range's part of a number of keys that are spread over all
  // hashes.
  size_t ShareOf(size_t keys) const { return keys / parts; }

  size_t size = 0;
  size_t parts = 1;  // The range is one of this many equal parts.
  uint64_t first = 0;
  std::optional<uint64_t> next;  // The next range's first hash.
};

// A map from keys to values of one size, which grows in small, bounded steps.
//
// The leading bits of a key's hash pick a *segment* of BlockMaps. A segment is
// one map up to 256 KiB, then two or four, and from 1 MiB on 4 to 7 of the
// largest. It grows by being rebuilt 14 to 25% larger, and at eight maps splits
// in two. No step moves more than 1.75 MiB, however large the table is.
//
// The number of keys alone decides how large the segments must be, and not the
// seed. So keys that have fitted some memory fit it again in another process.
// While memory is roomy, segments grow a little before they must, each at a
// load of its own, so that they do not all grow in one batch.
//
// A `ceiling` bounds the committed memory, as in RowMemory::Account::Allocate.
// The const methods may run concurrently.
class KeyMap {
 public:
  // `seed` must be secret. `stagger` differs between maps that fill together.
  // A map that `is_light` holds only part of its table's bytes, so while memory
  // is roomy it grows in larger steps.
  KeyMap(RowMemory::Account& account, size_t value_bytes, bool is_light,
         uint64_t seed, uint32_t stagger);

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

  // This starts loading what FindHome reads.
  void PrefetchSegment(uint64_t hash) const {
    Prefetch(directory_.data(), EntryOf(hash) * sizeof(Segment));
  }
  // This fills in a Home, since copying one that has just been made would
  // stall.
  void FindHome(uint64_t hash, Home& home) const {
    // This stands in for a map that has no keys, and may have no block.
    static constinit std::array<std::byte, Buckets::kWindow> no_tags = {};
    if (size_ == 0) {
      home = {{no_tags.data()}};
      return;
    }
    const Segment& segment = directory_[SegmentOf(hash)];
    home.buckets.data = segment.blocks[segment.spread.MapOf(hash)];
    home.buckets.count = segment.buckets;
    home.buckets.bucket_bytes = bucket_bytes_;
    home.buckets.value_bytes = value_bytes_;
    home.index = ScaleHash(segment.spread.Within(hash), segment.buckets);
  }
  Home HomeOf(uint64_t hash) const {
    Home home;
    FindHome(hash, home);
    return home;
  }

  // These start loading what inserting a key, just found absent, reads: the
  // pointer to its map, and then that map and the buckets that will move.
  void PrefetchMap(Key key) const {
    if (size_ > 0)
      PrefetchBytes(directory_[SegmentOf(HashOf(key))].maps.data(),
                    kCacheLineBytes);
  }
  void PrefetchInsert(Key key) const;

  // Inserts a key that is absent, and returns its uninitialized value. With no
  // memory it returns null, and the map keeps the same keys.
  std::byte* Insert(Key key, size_t ceiling);

  // The key must be present.
  void Erase(Key key);

  // Returns up to `limit` keys that follow `after` in the order of their
  // hashes, which nothing that happens to the map changes. It stops at
  // `last_hash`.
  std::vector<Key> KeysAfter(std::optional<Key> after, size_t limit,
                             uint64_t last_hash = UINT64_MAX) const;

  // Calls visit(key, value) for hashes from `first` on: those of one map, or
  // about `limit` if that is fewer. Returns the hash to go on from, if any are
  // left.
  std::optional<uint64_t> VisitFrom(
      uint64_t first, size_t limit,
      absl::FunctionRef<void(Key, std::byte*)> visit) const;
  // StepEnd and VisitStep are the two halves of VisitFrom, for a caller that
  // may end a step early.
  uint64_t StepEnd(uint64_t first, size_t limit) const;
  void VisitStep(uint64_t first, uint64_t last,
                 absl::FunctionRef<void(Key, std::byte*)> visit) const;

  HashRange RangeAt(uint64_t hash) const;
  uint64_t HashOf(Key key) const { return BucketHash(key, seed_); }

  // Saves an empty map from growing in steps, unless there is no memory.
  void Reserve(size_t keys, size_t ceiling);

  // Makes the segment that has this hash as small as it may be.
  void Compact(uint64_t hash);

  // Moves blocks down, until `left_bytes` have been used up.
  void Move(const RowMemory::Moves& moves, size_t& left_bytes);

  // How many keys it holds before it must grow.
  size_t capacity() const { return capacity_; }
  // How much it must grow to hold this many.
  size_t GrowthFor(size_t keys) const;
  size_t size() const { return size_; }
  size_t bytes() const { return bytes_; }

 private:
  static constexpr uint8_t kMostMaps = 7;

  // Which hashes a segment has: those that start with `depth` bits of `first`.
  struct Prefix {
    Prefix Half(uint64_t bit) const {
      return {first | bit << (63 - depth), static_cast<uint8_t>(depth + 1)};
    }

    uint64_t first = 0;
    uint8_t depth = 0;
  };

  // The directory has an entry for each prefix of `depth_` bits. A segment with
  // a shorter prefix lives in the first of its entries, and the rest hold only
  // its depth.
  struct alignas(64) Segment {
    Spread spread;
    uint16_t buckets = 0;  // The number in each map.
    uint32_t bytes = 0;    // The size of all its blocks.
    // With these, the first cache line is all that a lookup needs.
    std::array<std::byte*, kMostMaps> blocks = {};
    std::array<std::unique_ptr<BlockMap>, kMostMaps> maps;
    // While memory is roomy, the segment grows when the whole map has this
    // size.
    size_t grows_at = 0;
  };

  size_t EntryOf(uint64_t hash) const { return hash >> 1 >> (63 - depth_); }
  size_t SegmentOf(uint64_t hash) const {
    const size_t entry = EntryOf(hash);
    return entry & SIZE_MAX << (depth_ - directory_[entry].spread.depth);
  }
  Prefix PrefixOf(size_t index) const;
  // Calls visit(index) for each segment.
  template <typename Visit>
  void ForSegments(Visit visit) const;

  size_t KeysAt(double load, size_t segment_bytes, Prefix prefix) const;
  size_t CapacityOf(size_t segment_bytes, Prefix prefix) const;
  size_t BytesFor(size_t keys, size_t least_bytes, Prefix prefix) const;
  size_t CostFor(size_t keys, size_t least_bytes, Prefix prefix) const;

  bool Grow(size_t index, size_t ceiling, bool is_early = false);
  bool Rebuild(size_t index, size_t bytes, size_t ceiling, int most_distance);
  std::vector<std::unique_ptr<BlockMap>> MakeMaps(size_t bytes, Spread spread,
                                                  size_t freed_bytes,
                                                  size_t ceiling);
  void Split(size_t index, std::span<std::unique_ptr<BlockMap>> maps);
  void Install(size_t index, std::span<std::unique_ptr<BlockMap>> maps,
               uint8_t depth);
  void FindBounds();
  void Clear();

  std::vector<Segment> directory_;
  uint64_t seed_;
  uint8_t depth_ = 0;
  uint8_t value_bytes_;
  uint8_t bucket_bytes_;
  bool is_light_;
  uint32_t stagger_;
  size_t size_ = 0;  // Lookups read no further than this.
  size_t bytes_ = 0;
  size_t capacity_ = 0;
  uint32_t tightest_ = 0;  // The segment that sets the capacity.
  // At this size or less, some segment could be smaller.
  size_t shrinks_at_ = 0;
  RowMemory::Account* account_;
};

}  // namespace sherwood
