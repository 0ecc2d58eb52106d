#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "core/mix.h"
#include "sherwood/key.h"
#include "storage/memory/row_memory.h"
#include "storage/table/row.h"

namespace sherwood {

// The value sizes that have a map type. A row takes the first that holds it,
// 4 is for the index of a packed row, and 8 for a waiting key.
inline constexpr size_t kValueSizes[] = {4,  8,  12, 16, 24, 32,  40,  48,
                                         56, 64, 72, 80, 96, 112, 136, 144};
inline constexpr size_t kMaxInlineRowBytes = 144;

// How `count` maps share, in order, the hashes that have one prefix of `depth`
// bits. Buckets are in hash order too, so moving rows to a larger group of maps
// reads and writes memory front to back.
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

// Seeded for each process: with the routing hash, one slot's keys would share
// their leading bits, and chosen keys could force endless growth.
inline uint64_t BucketHash(Key key, uint64_t seed) { return Mix64(key ^ seed); }

// A tsl::robin_map whose buckets fill one block, and which never grows. This is
// the only code that is compiled for each value size.
class alignas(64) BlockMap {
 public:
  // No map takes more. Its owner grows it well before that, memory allowing.
  static constexpr float kFullLoad = 0.95F;

  // A bucket has 4 bytes of tsl's own, then the key and the value. But see
  // WaitingMap.
  static constexpr size_t BucketBytes(size_t value_bytes) {
    return (value_bytes == sizeof(RowMetadata) ? 0 : 4) + sizeof(Key) +
           value_bytes;
  }

  // `value_bytes` is one of kValueSizes.
  static std::unique_ptr<BlockMap> Make(size_t value_bytes, Block block,
                                        uint64_t seed, Spread spread);
  virtual ~BlockMap() = default;

  // Probing starts at bucket ScaleHash(within, buckets()).
  const std::byte* first_bucket() const { return block_.get(); }
  uint32_t buckets() const { return buckets_; }

  // Values stay in place until the next Insert or Erase.
  virtual std::byte* Find(Key key, uint64_t within) = 0;
  // For a key that is absent. The value is uninitialized. Null if full.
  virtual std::byte* Insert(Key key) = 0;
  virtual void Erase(Key key) = 0;
  virtual size_t size() const = 0;
  virtual void ForEach(absl::FunctionRef<void(Key, std::byte*)> visit) = 0;
  // Copies every entry to its place among `maps`. False if one became full.
  virtual bool CopyTo(std::span<const std::unique_ptr<BlockMap>> maps,
                      Spread spread) const = 0;

 protected:
  BlockMap(Block block, size_t bucket_bytes)
      : block_(std::move(block)),
        buckets_(static_cast<uint32_t>(SizeOf(block_) / bucket_bytes)),
        capacity_(
            static_cast<uint32_t>(static_cast<float>(buckets_) * kFullLoad)) {}

  const Block block_;
  const uint32_t buckets_;
  const uint32_t capacity_;
};

}  // namespace sherwood
