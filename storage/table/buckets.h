#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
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
  // This many tags are read at once, so this many kFarTags pad the last tag.
  static constexpr size_t kWindow = 16;
  using Window [[gnu::vector_size(kWindow)]] = uint8_t;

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

  // The distance of the first tag that fits the key, or kFar if none does.
  // About one guess in thirty finds another key.
  uint32_t Guess(Key key, uint32_t home) const {
    constexpr Window kDistances = {0x10, 0x20, 0x30, 0x40, 0x50, 0x60, 0x70,
                                   0x80, 0x90, 0xa0, 0xb0, 0xc0, 0xd0, 0xe0};
    return std::min(
        FirstEqual(home, kDistances | static_cast<uint8_t>(TagOf(key, 0) & 15)),
        kFar);
  }

  // How many full buckets there are from this one on, up to kWindow.
  uint32_t RunFrom(uint32_t index) const { return FirstEqual(index, Window{}); }

  // Whether a key may lie beyond where Guess looks.
  bool RunsFar(uint32_t home) const { return tags()[home + kFar] >= kFarTag; }

  // Returns the distance of the first tag from `index` on that equals its place
  // in `wanted`, or kWindow.
  uint32_t FirstEqual(uint32_t index, Window wanted) const {
    Window window;
    std::memcpy(&window, tags() + index, sizeof(window));
#ifdef __SSE2__
    return std::countr_zero(static_cast<uint32_t>(_mm_movemask_epi8(
                                std::bit_cast<__m128i>(window == wanted))) |
                            1U << kWindow);
#else
    const auto [near, far] =
        std::bit_cast<std::array<uint64_t, 2> >(window == wanted);
    return (near != 0 ? std::countr_zero(near) : 64 + std::countr_zero(far)) /
           8;
#endif
  }

  std::byte* data;
  uint16_t count;
  uint8_t bucket_bytes;
  uint8_t value_bytes;
};

}  // namespace sherwood
