#include "storage/memory/row_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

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

RowMemory::Block RowMemory::Allocate(int bits) {
  const MutexLock lock(mutex_);
  int found = bits;
  while (found < kPageBits && free_[found].empty()) ++found;
  if (free_[found].empty() && !AddPage()) return nullptr;
  std::byte* data = free_[found].extract(free_[found].begin()).value();
  while (found > bits) {
    --found;
    free_[found].insert(data + (size_t{1} << found));
  }
  ASAN_UNPOISON_MEMORY_REGION(data, size_t{1} << bits);
  return {data, Release{this, bits}};
}

void RowMemory::Free(std::byte* data, int bits) {
  ASAN_POISON_MEMORY_REGION(data, size_t{1} << bits);
  const MutexLock lock(mutex_);
  for (; bits < kPageBits; ++bits) {
    const size_t size = size_t{1} << bits;
    const bool upper = (reinterpret_cast<uintptr_t>(data) & size) != 0;
    if (free_[bits].erase(upper ? data - size : data + size) == 0) break;
    if (upper) data -= size;
  }
  if (bits == kPageBits && free_[bits].size() == kMostIdlePages) {
    madvise(data, kPageBytes, MADV_DONTNEED);
    absent_pages_.push_back(data);
    resident_bytes_ -= kPageBytes;
  } else {
    free_[bits].insert(data);
  }
}

bool RowMemory::AddPage() {
  if (resident_bytes_ + kPageBytes > limit_bytes_) return false;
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
  resident_bytes_ += kPageBytes;
  return true;
}

size_t RowMemory::resident_bytes() const {
  const MutexLock lock(mutex_);
  return resident_bytes_;
}

}  // namespace sherwood
