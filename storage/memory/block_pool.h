#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/btree_set.h"

namespace sherwood {

// Blocks of one size, side by side in numbered *places*. The lowest free place
// is taken first, and what lies past the last block can go back to the system.
// For one thread at a time.
class BlockPool {
 public:
  static constexpr size_t kHugePageBytes = 2 << 20;

  // Whether the end of the pool may be a huge page that is partly unused.
  enum End : uint8_t { kHugeEnd, kExactEnd };

  // The size is 4, 5, 6 or 7 times a power of two.
  explicit BlockPool(size_t block_bytes);
  BlockPool(const BlockPool&) = delete;
  ~BlockPool();

  // Takes a free place, or returns nothing if the system refuses memory.
  std::optional<uint32_t> Take(End end);
  void Give(uint32_t place);
  std::byte* At(uint32_t place) const { return Address(place * block_bytes_); }

  // Gives the memory past the last block back to the system.
  void Trim(End end);

  // The number of blocks in use. With no holes, it equals end().
  uint32_t blocks() const {
    return end_ - static_cast<uint32_t>(holes_.size());
  }
  uint32_t end() const { return end_; }
  bool HasHoleBelow(uint32_t place) const {
    return !holes_.empty() && *holes_.begin() < place;
  }
  // Whether Take would need more memory.
  bool is_full() const {
    return holes_.empty() && (end_ + 1) * block_bytes_ > extent_;
  }

  size_t block_bytes() const { return block_bytes_; }
  // The *extent* is the memory that may be resident. ExtentFor gives it for a
  // pool of this many places.
  size_t extent() const { return extent_; }
  size_t ExtentFor(uint32_t places, End end) const;

 private:
  std::byte* Address(size_t offset) const {
    return regions_[offset / region_bytes_] + offset % region_bytes_;
  }
  bool AddRegion();
  void SetExtent(size_t extent);
  void Advise(size_t from, size_t to, int advice) const;

  const size_t block_bytes_;
  const size_t region_bytes_;  // Whole blocks, and whole huge pages.
  std::vector<std::byte*> regions_;
  absl::btree_set<uint32_t> holes_;  // The free places below `end_`.
  uint32_t end_ = 0;
  size_t extent_ = 0;
};

}  // namespace sherwood
