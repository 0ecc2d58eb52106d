#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/mix.h"
#include "base/random_id.h"
#include "sherwood/key.h"

namespace sherwood {

// Numbers distinct keys from 1, in order of first occurrence.
class Numbering {
 public:
  // Returns the size of the hash set. It is sparse while it fits the cache,
  // since a collision is mispredicted.
  static size_t BucketsFor(size_t keys) {
    return std::bit_ceil(std::max(std::min<size_t>(keys * 4, 65536), keys * 2) +
                         (keys == 0 ? 2 : 0));
  }

  // `scratch` has BucketsFor(key_count) entries or more. `distinct` gets the
  // keys by number, so it needs room for one more than `key_count`.
  Numbering(size_t key_count, std::span<uint32_t> scratch, Key* distinct)
      : buckets_(scratch.first(BucketsFor(key_count))), distinct_(distinct) {
    std::ranges::fill(buckets_, 0);
  }

  // An empty bucket holds 0, and distinct[0] is the key that is sought. So one
  // test ends a search whether or not the key is new, which nobody can predict.
  void Add(std::span<const Key> keys, uint32_t* numbers) {
    static const uint64_t process_seed = RandomId();
    const uint64_t seed = process_seed;
    const std::span<uint32_t> buckets = buckets_;
    Key* const distinct = distinct_;
    const int shift = std::countl_zero(buckets.size()) + 1;
    uint32_t next = count_ + 1;
    for (const Key key : keys) {
      distinct[0] = key;
      size_t at = Mix64(key ^ seed) >> shift;
      while (distinct[buckets[at]] != key) at = (at + 1) & (buckets.size() - 1);
      const uint32_t is_new = buckets[at] == 0 ? 1 : 0;
      *numbers++ = buckets[at] |= next & -is_new;
      distinct[next] = key;
      next += is_new;
    }
    count_ = next - 1;
  }

  uint32_t count() const { return count_; }

 private:
  const std::span<uint32_t> buckets_;
  Key* const distinct_;
  uint32_t count_ = 0;
};

}  // namespace sherwood
