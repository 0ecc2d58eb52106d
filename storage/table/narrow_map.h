#pragma once

#include <array>
#include <cstring>
#include <utility>

#include "storage/table/block_map.h"

namespace sherwood {

// A robin-hood map for small values that are not rows: a packed row's index, or
// a waiting key's metadata. tsl::robin_map's 4 bytes would add a quarter or
// more to those buckets, and the tags already hold the distances.
template <size_t kValueBytes>
class NarrowMap final : public BlockMap {
 public:
  NarrowMap(Block block, uint64_t seed, Spread spread)
      : BlockMap(std::move(block), kValueBytes, seed, spread) {}

 private:
  using Bucket = std::array<std::byte, BucketBytes(kValueBytes)>;
  static constexpr uint8_t kOneFurther = 1 << 4;

  Bucket& At(uint32_t index) const {
    return reinterpret_cast<Bucket*>(buckets_.data)[index];
  }

  std::byte* Add(Key key, uint64_t hash) override {
    const Buckets buckets = buckets_;
    uint8_t* const tags = buckets.tags();
    uint32_t place = HomeOf(hash);
    int distance = 0;
    for (; DistanceAt(place) >= distance; ++distance)
      place = buckets.After(place);
    // The rest of the run moves one bucket along, from its end.
    uint32_t to = place;
    while (tags[to] != 0) to = buckets.After(to);
    while (to != place) {
      const uint32_t from = (to == 0 ? buckets.count : to) - 1;
      At(to) = At(from);
      tags[to] = tags[from] + (tags[from] < Buckets::kFarTag ? kOneFurther : 0);
      to = from;
    }
    tags[place] = Buckets::TagOf(key, distance);
    std::memcpy(At(place).data(), &key, sizeof(key));
    return buckets.Value(place);
  }

  void Remove(Key key, uint64_t hash) override {
    uint8_t* const tags = buckets_.tags();
    auto to = static_cast<uint32_t>(
        (buckets_.Find(key, HomeOf(hash)) - buckets_.data) / sizeof(Bucket));
    for (uint32_t from = buckets_.After(to); tags[from] >= 2 * kOneFurther;
         to = std::exchange(from, buckets_.After(from))) {
      At(to) = At(from);
      tags[to] = Buckets::TagOf(KeyAt(from), DistanceAt(from) - 1);
    }
    tags[to] = 0;
  }

  void AddAll(std::span<const Moved> entries) override {
    for (const auto& [key, value, hash] : entries)
      std::memcpy(Add(key, hash), value, kValueBytes);
  }

  int DistanceAt(uint32_t index) const override {
    const uint8_t tag = buckets_.tags()[index];
    if (tag < Buckets::kFarTag) return tag / kOneFurther - 1;
    const uint32_t home = HomeOf(BucketHash(KeyAt(index), seed_));
    return static_cast<int>(index - home + (index < home ? buckets_.count : 0));
  }

  Key KeyAt(uint32_t index) const {
    return Buckets::KeyOf(buckets_.Value(index));
  }
};

}  // namespace sherwood
