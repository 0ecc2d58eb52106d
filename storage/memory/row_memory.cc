#include "storage/memory/row_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace sherwood {
namespace {

constexpr size_t kPageBytes = size_t{1} << RowMemory::kPageBits;
constexpr size_t kRegionBytes = 128 * kPageBytes;
// Enough that rebuilding a group of maps seldom needs the kernel.
constexpr size_t kMostIdlePages = 2;

}  // namespace

RowMemory::~RowMemory() {
  for (void* region : regions_) {
    ASAN_UNPOISON_MEMORY_REGION(region, kRegionBytes);
    munmap(region, kRegionBytes);
  }
}

RowMemory::Block RowMemory::Allocate(int bits, Purpose purpose) {
  const MutexLock lock(mutex_);
  int found = bits;
  while (found < kPageBits && free_[found].empty()) ++found;
  if (found >= kMaxBlockBits && purpose == kToKeep &&
      footprint_bytes_ + (size_t{1} << kMaxBlockBits) > most_bytes_) {
    short_ = true;
    return nullptr;
  }
  if (free_[found].empty() && !AddPage()) return nullptr;
  std::byte* data = free_[found].extract(free_[found].begin()).value();
  while (found > bits) {
    --found;
    free_[found].insert(data + (size_t{1} << found));
  }
  used_bytes_ += size_t{1} << bits;
  Recount();
  ASAN_UNPOISON_MEMORY_REGION(data, size_t{1} << bits);
  return {data, Release{this, bits}};
}

void RowMemory::Free(std::byte* data, int bits) {
  ASAN_POISON_MEMORY_REGION(data, size_t{1} << bits);
  const MutexLock lock(mutex_);
  used_bytes_ -= size_t{1} << bits;
  for (; bits < kPageBits; ++bits) {
    const size_t size = size_t{1} << bits;
    const bool upper = (reinterpret_cast<uintptr_t>(data) & size) != 0;
    if (free_[bits].erase(upper ? data - size : data + size) == 0) break;
    if (upper) data -= size;
  }
  if (bits == kPageBits && free_[bits].size() == kMostIdlePages) {
    madvise(data, kPageBytes, MADV_DONTNEED);
    absent_pages_.push_back(data);
    page_bytes_ -= kPageBytes;
  } else {
    free_[bits].insert(data);
  }
  Recount();
}

bool RowMemory::AddPage() {
  WishForHugePages(true);
  if (absent_pages_.empty()) {
    void* region = mmap(nullptr, kRegionBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED) return false;
    regions_.push_back(region);
    madvise(region, kRegionBytes, MADV_HUGEPAGE);  // Only a wish.
    size_t space = kRegionBytes;
    auto* first = static_cast<std::byte*>(
        std::align(kPageBytes, kPageBytes, region, space));
    for (size_t page = space / kPageBytes; page-- > 0;)
      absent_pages_.push_back(first + page * kPageBytes);
  }
  free_[kPageBits].insert(absent_pages_.back());
  absent_pages_.pop_back();
  page_bytes_ += kPageBytes;
  return true;
}

void RowMemory::SetLimits(Limits limits) {
  const MutexLock lock(mutex_);
  mark_bytes_ = limits.mark_bytes;
  most_bytes_ = limits.most_bytes;
  Recount();
}

void RowMemory::Recount() {
  size_t bytes = page_bytes_;
  for (int bits = kMaxBlockBits; bits <= kPageBits; ++bits)
    bytes -= free_[bits].size() << bits;
  footprint_bytes_ = bytes;
  const size_t mark = mark_bytes_;
  const size_t margin = std::max(mark / 32, std::min(mark / 4, 2 * kPageBytes));
  if (const bool is_short = bytes >= (short_ ? mark - margin : mark);
      is_short != short_)
    short_ = is_short;
}

// It takes the lock for one block at a time, since there may be millions.
void RowMemory::ReturnFreeBlocks() {
  const int least_bits = std::countr_zero<size_t>(sysconf(_SC_PAGESIZE));
  for (int bits = least_bits; bits <= kPageBits; ++bits) {
    for (std::byte* last = nullptr;;) {
      const MutexLock lock(mutex_);
      const auto next = free_[bits].upper_bound(last);
      if (next == free_[bits].end()) break;
      // Or the kernel would make these pages whole again, at its leisure.
      WishForHugePages(false);
      madvise(last = *next, size_t{1} << bits, MADV_DONTNEED);
    }
  }
}

void RowMemory::WishForHugePages(bool wish) {
  if (std::exchange(huge_, wish) == wish) return;
  for (void* region : regions_)
    madvise(region, kRegionBytes, wish ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

}  // namespace sherwood
