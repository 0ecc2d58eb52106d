#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "base/pooled_array.h"

namespace sherwood {

static_assert(std::endian::native == std::endian::little,
              "arrays go on the wire as they are in memory");

// A message as it lies in several buffers, which it keeps alive. Keys and rows
// pass to and from gRPC in ropes, and so are never copied through protobuf.
class Rope {
 public:
  using Owner = std::shared_ptr<const void>;
  struct Strand {
    std::span<const std::byte> bytes;
    Owner owner;
  };

  template <typename T>
  void Append(std::span<T> values, const Owner& owner) {
    if (values.empty()) return;
    strands_.push_back({std::as_bytes(values), owner});
    size_ += values.size_bytes();
  }

  void Append(const Rope& other) {
    for (const Strand& strand : other.strands_)
      Append(strand.bytes, strand.owner);
  }

  size_t size() const { return size_; }
  const std::vector<Strand>& strands() const { return strands_; }

  // The range must lie within the rope.
  Rope Slice(size_t offset, size_t size) const {
    Rope slice;
    for (const auto& [bytes, owner] : strands_) {
      const size_t skipped = std::min(offset, bytes.size());
      offset -= skipped;
      slice.Append(bytes.subspan(skipped, std::min(size - slice.size_,
                                                   bytes.size() - skipped)),
                   owner);
    }
    return slice;
  }

  // Returns an aligned copy of as many whole values as there are.
  template <typename T>
  PooledArray<T> ToArray() const;

 private:
  std::vector<Strand> strands_;
  size_t size_ = 0;
};

// Reads a rope from front to back. The caller must not read past the end.
class RopeReader {
 public:
  explicit RopeReader(const Rope& rope) : next_(rope.strands().data()) {}

  void Read(void* to, size_t size) {
    auto* out = static_cast<std::byte*>(to);
    while (size > 0) {
      if (rest_.empty()) rest_ = next_++->bytes;
      const size_t step = std::min(size, rest_.size());
      std::memcpy(out, rest_.data(), step);
      rest_ = rest_.subspan(step);
      out += step;
      size -= step;
    }
  }

 private:
  const Rope::Strand* next_;
  std::span<const std::byte> rest_;
};

template <typename T>
PooledArray<T> Rope::ToArray() const {
  PooledArray<T> array(size_ / sizeof(T));
  RopeReader(*this).Read(array.data(), array.size() * sizeof(T));
  return array;
}

}  // namespace sherwood
