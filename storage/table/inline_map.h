#pragma once

#include <tsl/robin_map.h>

#include <array>
#include <cstring>
#include <utility>

#include "base/invariant.h"
#include "storage/table/block_map.h"

namespace sherwood {
namespace inline_map {

// A key that is aligned to only 4 bytes, which saves 4 or 8 in every bucket.
class StoredKey {
 public:
  explicit StoredKey(Key key) { std::memcpy(halves_, &key, sizeof(key)); }
  Key key() const {
    Key key;
    std::memcpy(&key, halves_, sizeof(key));
    return key;
  }
  bool operator==(const StoredKey& other) const { return key() == other.key(); }

 private:
  uint32_t halves_[2];
};

template <size_t kBytes>
struct StoredValue {
  alignas(4) std::byte bytes[kBytes];
};

// An insertion swaps its way along a run of buckets, and finds this by argument
// lookup. std::swap goes through a copy in pieces of other sizes, which stalls.
template <size_t kBytes>
void swap(std::pair<StoredKey, StoredValue<kBytes>>& a,
          std::pair<StoredKey, StoredValue<kBytes>>& b) noexcept {
  std::swap(a.first, b.first);
  constexpr size_t kStep = kBytes % 16 == 0 ? 16 : kBytes % 8 == 0 ? 8 : 4;
  using Word = std::array<std::byte, kStep>;
  for (size_t at = 0; at < kBytes; at += kStep) {
    Word from_a, from_b;
    std::memcpy(&from_a, a.second.bytes + at, kStep);
    std::memcpy(&from_b, b.second.bytes + at, kStep);
    std::memcpy(a.second.bytes + at, &from_b, kStep);
    std::memcpy(b.second.bytes + at, &from_a, kStep);
  }
}

struct Hasher {
  size_t operator()(const StoredKey& key) const {
    return spread.Within(BucketHash(key.key(), seed));
  }
  uint64_t seed;
  Spread spread;
};

// tsl's GrowthPolicy, for any bucket count and no growth.
class FixedBuckets {
 public:
  explicit FixedBuckets(size_t& count) : count_(static_cast<uint32_t>(count)) {}
  size_t bucket_for_hash(size_t hash) const noexcept {
    return ScaleHash(hash, count_);
  }
  size_t next_bucket_count() const { return count_ + 1; }  // Fails in allocate.
  size_t max_bucket_count() const { return UINT32_MAX; }
  void clear() noexcept { count_ = 0; }

 private:
  uint32_t count_;
};

// Hands out a block that was allocated beforehand, so that a refusal is never
// an exception, and lookups know where the buckets are.
template <typename T>
struct InBlock {
  using value_type = T;

  explicit InBlock(const Buckets* buckets) : buckets(buckets) {}
  template <typename U>
  InBlock(const InBlock<U>& other) : buckets(other.buckets) {}

  T* allocate(size_t count) {
    SHERWOOD_INVARIANT(count == buckets->count &&
                       sizeof(T) == buckets->bucket_bytes);
    return reinterpret_cast<T*>(buckets->data);
  }
  void deallocate(T*, size_t) {}
  bool operator==(const InBlock&) const = default;

  const Buckets* buckets;
};

}  // namespace inline_map

// Rows, inline in the buckets of a tsl::robin_map. After it has moved some,
// their tags are made anew from their buckets.
template <size_t kRowBytes>
class InlineMap final : public BlockMap {
 public:
  InlineMap(Block block, uint64_t seed, Spread spread)
      : BlockMap(std::move(block), kRowBytes, seed, spread),
        map_(buckets_.count, {seed, spread}, {}, Allocator(&buckets_)) {
    map_.max_load_factor(kFullLoad);
  }

 private:
  using StoredKey = inline_map::StoredKey;
  using Value = inline_map::StoredValue<kRowBytes>;
  using Allocator = inline_map::InBlock<std::pair<StoredKey, Value>>;

  std::byte* Add(Key key, uint64_t) override {
    std::byte* value = map_.try_emplace(StoredKey(key)).first.value().bytes;
    const Buckets buckets = buckets_;
    for (uint32_t at = IndexOf(value);; at = buckets.After(at)) {
      if (std::exchange(buckets.tags()[at], TagAt(buckets, at)) == 0)
        return value;
    }
  }

  void Remove(Key key, uint64_t hash) override {
    const auto entry = map_.find(StoredKey(key), spread_.Within(hash));
    uint32_t at = IndexOf(entry->second.bytes);
    map_.erase(entry);
    const Buckets buckets = buckets_;
    while ((buckets.tags()[at] = TagAt(buckets, at)) != 0)
      at = buckets.After(at);
  }

  void AddAll(std::span<const Moved> entries) override {
    for (const auto& [key, value, hash] : entries)
      map_.try_emplace(StoredKey(key), *reinterpret_cast<const Value*>(value));
  }

  void Retag() override {
    const Buckets buckets = buckets_;
    for (uint32_t at = 0; at < buckets.count; ++at)
      buckets.tags()[at] = TagAt(buckets, at);
  }

  int DistanceAt(uint32_t index) const override {
    return DistanceIn(buckets_.Bucket(index));
  }

  uint32_t IndexOf(const std::byte* value) const {
    return static_cast<uint32_t>((value - buckets_.data) /
                                 BucketBytes(kRowBytes));
  }

  // tsl starts each bucket with its key's distance, or -1 if it is empty.
  // robin_map_layout.cc checks that.
  static int16_t DistanceIn(const std::byte* bucket) {
    int16_t distance;
    std::memcpy(&distance, bucket, sizeof(distance));
    return distance;
  }

  // This has no branch, which would be mispredicted at each empty bucket.
  static uint8_t TagAt(const Buckets& buckets, uint32_t index) {
    const int distance = DistanceIn(buckets.Bucket(index));
    return Buckets::TagOf(Buckets::KeyOf(buckets.Value(index)), distance) &
           ~(distance >> 16);
  }

  tsl::robin_map<StoredKey, Value, inline_map::Hasher, std::equal_to<StoredKey>,
                 Allocator, false, inline_map::FixedBuckets>
      map_;
};

}  // namespace sherwood
