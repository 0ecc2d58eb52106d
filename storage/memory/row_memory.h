#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <vector>

#include "core/mutex.h"

namespace sherwood {

// The one source of memory for rows. It counts, and can refuse. Thread-safe.
//
// A buddy allocator over huge pages. Every large table is made of blocks of the
// one largest size, so whatever one map frees fits the next exactly: growth
// leaves no holes, and the kernel zeroes each page only once.
class RowMemory {
 public:
  static constexpr int kMinBlockBits = 8;
  static constexpr int kMaxBlockBits = 18;
  static constexpr int kPageBits = 21;

  struct Release {
    RowMemory* memory;
    int bits;
    void operator()(std::byte* data) const { memory->Free(data, bits); }
  };
  // Must not outlive its RowMemory.
  using Block = std::unique_ptr<std::byte, Release>;

  explicit RowMemory(size_t limit_bytes = SIZE_MAX)
      : limit_bytes_(limit_bytes) {}
  ~RowMemory();

  // 2^bits uninitialized bytes, or null if the limit or the system refuses.
  Block Allocate(int bits) ABSL_LOCKS_EXCLUDED(mutex_);

  // What the pages in use take, free blocks within them included.
  size_t resident_bytes() const ABSL_LOCKS_EXCLUDED(mutex_);

  size_t limit_bytes() const { return limit_bytes_; }

 private:
  void Free(std::byte* data, int bits) ABSL_LOCKS_EXCLUDED(mutex_);
  bool AddPage() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t limit_bytes_;
  mutable Mutex mutex_;  // Taken last, under a slot's lock.
  // By size. Taking the lowest address first lets the highest pages empty.
  std::array<std::set<std::byte*>, kPageBits + 1> free_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::byte*> absent_pages_ ABSL_GUARDED_BY(mutex_);
  std::vector<void*> regions_ ABSL_GUARDED_BY(mutex_);
  size_t resident_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

using Block = RowMemory::Block;

inline size_t SizeOf(const Block& block) {
  return size_t{1} << block.get_deleter().bits;
}

}  // namespace sherwood
