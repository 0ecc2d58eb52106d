#pragma once

#include <algorithm>
#include <utility>

#include "storage/table/block_map.h"

namespace sherwood {

// The map of waiting keys, whose values are a row's metadata alone. With tsl's
// 4 bytes a key would take 26 at the usual load. So this robin-hood map stores
// no distances, and marks an empty bucket with generation 0, which no value may
// have when the map is next used.
class WaitingMap final : public BlockMap {
 public:
  WaitingMap(Block block, uint64_t seed, Spread spread)
      : BlockMap(std::move(block), sizeof(Bucket)),
        seed_(seed),
        spread_(spread) {
    std::uninitialized_fill_n(&At(0), buckets_, Bucket());
  }

  std::byte* Find(Key key, uint64_t within) override {
    Bucket& bucket = At(PlaceOf(key, within));
    return !bucket.empty() && bucket.key == key ? bucket.value() : nullptr;
  }

  std::byte* Insert(Key key) override {
    if (size_ >= capacity_) return nullptr;
    ++size_;
    const uint32_t place = PlaceOf(key, Within(key));
    Bucket moved = {key, {.generation = 1}};
    for (uint32_t at = place; !moved.empty(); ++at) std::swap(moved, At(at));
    return At(place).value();
  }

  void Erase(Key key) override {
    --size_;
    uint32_t at = PlaceOf(key, Within(key));
    for (; !At(at + 1).empty() && DistanceAt(at + 1) > 0; ++at)
      At(at) = At(at + 1);
    At(at) = {};
  }

  size_t size() const override { return size_; }

  void ForEach(absl::FunctionRef<void(Key, std::byte*)> visit) override {
    for (Bucket& bucket : std::span(&At(0), buckets_)) {
      if (!bucket.empty()) visit(bucket.key, bucket.value());
    }
  }

  bool CopyTo(std::span<const std::unique_ptr<BlockMap>> maps,
              Spread spread) const override {
    return std::ranges::all_of(
        std::span(&At(0), buckets_), [&](const Bucket& bucket) {
          if (bucket.empty()) return true;
          std::byte* value =
              maps[spread.MapOf(BucketHash(bucket.key, seed_))]->Insert(
                  bucket.key);
          if (value != nullptr) MetadataOf(value) = bucket.metadata;
          return value != nullptr;
        });
  }

 private:
  struct Bucket {
    bool empty() const { return metadata.generation == 0; }
    std::byte* value() { return reinterpret_cast<std::byte*>(&metadata); }

    Key key;
    RowMetadata metadata;
  };
  static_assert(sizeof(Bucket) == BucketBytes(sizeof(RowMetadata)));

  // Places wrap around, and there is a power of two of them.
  Bucket& At(uint32_t place) const {
    return reinterpret_cast<Bucket*>(block_.get())[place & (buckets_ - 1)];
  }

  uint64_t Within(Key key) const {
    return spread_.Within(BucketHash(key, seed_));
  }

  uint32_t DistanceAt(uint32_t place) const {
    return (place - ScaleHash(Within(At(place).key), buckets_)) &
           (buckets_ - 1);
  }

  // Where the key is, or else belongs.
  uint32_t PlaceOf(Key key, uint64_t within) const {
    const uint32_t home = ScaleHash(within, buckets_);
    uint32_t at = home;
    while (!At(at).empty() && At(at).key != key && DistanceAt(at) >= at - home)
      ++at;
    return at;
  }

  const uint64_t seed_;
  const Spread spread_;
  uint32_t size_ = 0;
};

}  // namespace sherwood
