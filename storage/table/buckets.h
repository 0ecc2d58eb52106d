#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "sherwood/key.h"

namespace sherwood {

// A robin-hood map's block, as lookups see it: buckets that each end in a key
// and its value, and then a byte for each bucket, its *tag*.
//
// Walking the buckets would load several for each key, and mispredict where the
// walk ends. Tags say, without a branch, which one bucket to load, or that the
// key is absent. A tag is 0 for an empty bucket. Otherwise its high half is the
// key's distance from its home bucket, plus one, and its low half a hash.
struct Buckets {
  // A tag cannot tell this distance from a greater one.
  static constexpr uint32_t kFar = 14;
  static constexpr uint8_t kFarTag = (kFar + 1) << 4;
  // So many tags are read at once, and so many kFarTags follow the last.
  static constexpr size_t kWindow = 16;

  static constexpr size_t CountIn(size_t block_bytes, size_t bucket_bytes) {
    return (block_bytes - kWindow) / (bucket_bytes + 1);
  }

  static uint8_t TagOf(Key key, uint32_t distance) {
    return static_cast<uint8_t>((std::min(distance, kFar) + 1) << 4 |
                                key * 0x9e3779b97f4a7c15 >> 60);
  }

  uint8_t* tags() const { return reinterpret_cast<uint8_t*>(Bucket(count)); }
  std::byte* Bucket(size_t index) const { return data + index * bucket_bytes; }
  std::byte* Value(size_t index) const {
    return Bucket(index + 1) - value_bytes;
  }
  static Key KeyOf(const std::byte* value) {
    Key key;
    std::memcpy(&key, value - sizeof(key), sizeof(key));
    return key;
  }
  uint32_t After(uint32_t index) const {
    return index + 1 == count ? 0 : index + 1;
  }

  // The key's value, or null.
  std::byte* Find(Key key, uint32_t home) const {
    for (uint32_t at = home, distance = 0;; at = After(at), ++distance) {
      const uint8_t wanted = TagOf(key, distance);
      if (tags()[at] >> 4 < wanted >> 4) return nullptr;
      if (tags()[at] == wanted && KeyOf(Value(at)) == key) return Value(at);
    }
  }

  // The distance of the first tag that fits the key, or kFar if none does. It
  // is another key's for about one in thirty.
  uint32_t Guess(Key key, uint32_t home) const {
    constexpr uint64_t kOnes = 0x0101010101010101;
    const uint64_t hashes = (TagOf(key, 0) & 15) * kOnes;
    // The lowest bit that this sets is in the first byte that matches.
    const auto matches = [&](size_t offset, uint64_t distances) {
      uint64_t word;
      std::memcpy(&word, tags() + home + offset, sizeof(word));
      word ^= distances | hashes;
      return (word - kOnes) & ~word & kOnes << 7;
    };
    const uint32_t near = std::countr_zero(matches(0, 0x8070605040302010));
    const uint32_t far = std::countr_zero(matches(8, 0xe0d0c0b0a090) |
                                          uint64_t{1} << (kFar - 8) * 8);
    return (near + (far & -(near / 64))) / 8;
  }

  // Whether a key may lie beyond where Guess looks.
  bool RunsFar(uint32_t home) const { return tags()[home + kFar] >= kFarTag; }

  std::byte* data;
  uint16_t count;
  uint8_t bucket_bytes;
  uint8_t value_bytes;
};

}  // namespace sherwood
