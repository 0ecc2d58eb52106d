#include "storage/table/block_map.h"

#include <tsl/robin_map.h>

#include <array>
#include <cstring>
#include <utility>

#include "core/invariant.h"
#include "storage/table/waiting_map.h"

namespace sherwood {
namespace {

// Aligned to 4 bytes, which saves 4 or 8 in every bucket.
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
  constexpr size_t kStep = kBytes % 8 == 0 ? 8 : 4;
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
// an exception, and the buckets' address is known for prefetching.
template <typename T>
struct InBlock {
  using value_type = T;

  explicit InBlock(const Block* block) : block(block) {}
  template <typename U>
  InBlock(const InBlock<U>& other) : block(other.block) {}

  T* allocate(size_t count) {
    SHERWOOD_INVARIANT(count == SizeOf(*block) / sizeof(T));
    return reinterpret_cast<T*>(block->get());
  }
  void deallocate(T*, size_t) {}
  bool operator==(const InBlock&) const = default;

  const Block* block;
};

template <size_t kValueBytes>
class SizedMap final : public BlockMap {
 public:
  SizedMap(Block block, Hasher hasher)
      : BlockMap(std::move(block), BucketBytes(kValueBytes)),

        map_(buckets_, hasher, {}, InBlock<Entry>(&block_)) {
    map_.max_load_factor(kFullLoad);
  }

  std::byte* Find(Key key, uint64_t within) override {
    const auto found = map_.find(StoredKey(key), within);
    return found == map_.end() ? nullptr : found.value().bytes;
  }

  std::byte* Insert(Key key) override {
    return full() ? nullptr
                  : map_.try_emplace(StoredKey(key)).first.value().bytes;
  }

  void Erase(Key key) override { map_.erase(StoredKey(key)); }

  size_t size() const override { return map_.size(); }

  void ForEach(absl::FunctionRef<void(Key, std::byte*)> visit) override {
    for (auto entry = map_.begin(); entry != map_.end(); ++entry)
      visit(entry.key().key(), entry.value().bytes);
  }

  bool CopyTo(std::span<const std::unique_ptr<BlockMap>> maps,
              Spread spread) const override {
    const uint64_t seed = map_.hash_function().seed;
    for (const Entry& entry : map_) {
      auto& target = static_cast<SizedMap&>(
          *maps[spread.MapOf(BucketHash(entry.first.key(), seed))]);
      if (target.full()) return false;
      target.map_.insert(entry);
    }
    return true;
  }

 private:
  using Value = StoredValue<kValueBytes>;
  using Entry = std::pair<StoredKey, Value>;

  bool full() const { return map_.size() >= capacity_; }

  tsl::robin_map<StoredKey, Value, Hasher, std::equal_to<StoredKey>,
                 InBlock<Entry>, false, FixedBuckets>
      map_;
};

template <size_t kIndex = 0>
std::unique_ptr<BlockMap> MakeSized(size_t value_bytes, Block& block,
                                    Hasher hasher) {
  if constexpr (kIndex + 1 < std::size(kValueSizes)) {
    if (value_bytes != kValueSizes[kIndex])
      return MakeSized<kIndex + 1>(value_bytes, block, hasher);
  }
  if constexpr (kValueSizes[kIndex] == sizeof(RowMetadata)) {
    return std::make_unique<WaitingMap>(std::move(block), hasher.seed,
                                        hasher.spread);
  } else {
    return std::make_unique<SizedMap<kValueSizes[kIndex]>>(std::move(block),
                                                           hasher);
  }
}

}  // namespace

std::unique_ptr<BlockMap> BlockMap::Make(size_t value_bytes, Block block,
                                         uint64_t seed, Spread spread) {
  return MakeSized(value_bytes, block, {seed, spread});
}

}  // namespace sherwood
