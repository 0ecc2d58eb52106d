#pragma once

#include <array>
#include <atomic>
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

  enum Purpose : uint8_t {
    kToKeep,
    kToRepay,  // As much will soon be freed, so the limit does not apply.
  };

  struct Limits {
    size_t mark_bytes = SIZE_MAX;  // Past this, memory is short.
    size_t most_bytes = SIZE_MAX;
  };

  explicit RowMemory(size_t most_bytes = SIZE_MAX) {
    SetLimits({most_bytes - most_bytes / 8, most_bytes});
  }
  ~RowMemory();

  // 2^bits uninitialized bytes, or null if the limit or the system refuses.
  Block Allocate(int bits, Purpose purpose = kToKeep)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // They bound footprint_bytes(), and may be below what that already is.
  void SetLimits(Limits limits) ABSL_LOCKS_EXCLUDED(mutex_);
  Limits limits() const { return {mark_bytes_, most_bytes_}; }

  // From when the mark is passed until there is a little room below it again.
  // What is left above the mark is for maps that cannot do without.
  bool is_short_here() const { return short_.load(std::memory_order_relaxed); }
  // Or it is so on a server that has copies of these rows.
  bool is_short() const {
    return is_short_here() || short_elsewhere_.load(std::memory_order_relaxed);
  }
  void SetShortElsewhere(bool is_short) { short_elsewhere_ = is_short; }

  // Gives free blocks to the system, even in pages that are partly in use.
  void ReturnFreeBlocks() ABSL_LOCKS_EXCLUDED(mutex_);

  size_t used_bytes() const { return used_bytes_; }
  // With the free blocks that are too small to serve every request.
  size_t footprint_bytes() const { return footprint_bytes_; }
  // With all the free blocks of the pages in use.
  size_t page_bytes() const { return page_bytes_; }

 private:
  void Free(std::byte* data, int bits) ABSL_LOCKS_EXCLUDED(mutex_);
  bool AddPage() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Recount() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WishForHugePages(bool wish) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Every insertion reads these, so they have a cache line to themselves.
  alignas(64) std::atomic<bool> short_ = false;
  std::atomic<bool> short_elsewhere_ = false;
  // These change only under the lock.
  alignas(64) std::atomic<size_t> mark_bytes_ = 0;
  std::atomic<size_t> most_bytes_ = 0;
  std::atomic<size_t> used_bytes_ = 0;
  std::atomic<size_t> footprint_bytes_ = 0;
  std::atomic<size_t> page_bytes_ = 0;

  Mutex mutex_;  // Taken last, under a slot's lock.
  // By size. Taking the lowest address first lets the highest pages empty.
  std::array<std::set<std::byte*>, kPageBits + 1> free_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::byte*> absent_pages_ ABSL_GUARDED_BY(mutex_);
  std::vector<void*> regions_ ABSL_GUARDED_BY(mutex_);
  bool huge_ ABSL_GUARDED_BY(mutex_) = true;
};

using Block = RowMemory::Block;

inline size_t SizeOf(const Block& block) {
  return size_t{1} << block.get_deleter().bits;
}

}  // namespace sherwood
