#include "storage/memory/block_pool.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <memory>

namespace sherwood {
namespace {

size_t WholeHugePages(size_t bytes) {
  return bytes / BlockPool::kHugePageBytes * BlockPool::kHugePageBytes;
}

}  // namespace

BlockPool::BlockPool(size_t block_bytes)
    : block_bytes_(block_bytes),
      region_bytes_(block_bytes * ((64 << 20) / std::bit_floor(block_bytes))) {}

BlockPool::~BlockPool() {
  SetExtent(0);
  for (std::byte* region : regions_) munmap(region, region_bytes_);
}

std::optional<uint32_t> BlockPool::Take(End end) {
  if (is_full()) {
    if (end_ * block_bytes_ == regions_.size() * region_bytes_ && !AddRegion())
      return std::nullopt;
    SetExtent(ExtentFor(end_ + 1, end));
  }
  const uint32_t place =
      holes_.empty() ? end_++ : holes_.extract(holes_.begin()).value();
  ASAN_UNPOISON_MEMORY_REGION(At(place), block_bytes_);
  return place;
}

void BlockPool::Give(uint32_t place) {
  ASAN_POISON_MEMORY_REGION(At(place), block_bytes_);
  holes_.insert(place);
  while (end_ > 0 && holes_.erase(end_ - 1) > 0) --end_;
}

void BlockPool::Trim(End end) {
  SetExtent(std::min(extent_, ExtentFor(end_, end)));
}

// A pool's first huge page is never a waste, since it is taken only once full.
size_t BlockPool::ExtentFor(uint32_t places, End end) const {
  static const auto kSmallPageBytes =
      static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t bytes = places * block_bytes_;
  const size_t page = end == kHugeEnd && bytes > kHugePageBytes
                          ? kHugePageBytes
                          : kSmallPageBytes;
  return (bytes + page - 1) / page * page;
}

bool BlockPool::AddRegion() {
  size_t space = region_bytes_ + kHugePageBytes;
  void* const mapped = mmap(nullptr, space, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return false;
  void* aligned = mapped;
  auto* region = static_cast<std::byte*>(
      std::align(kHugePageBytes, region_bytes_, aligned, space));
  if (region != mapped)
    munmap(mapped, region - static_cast<std::byte*>(mapped));
  munmap(region + region_bytes_, space - region_bytes_);
  madvise(region, region_bytes_, MADV_NOHUGEPAGE);
  regions_.push_back(region);
  return true;
}

// Only pages that lie wholly within the extent may be huge, or the kernel would
// fill in the rest at its leisure.
void BlockPool::SetExtent(size_t extent) {
  Advise(WholeHugePages(extent_), WholeHugePages(extent), MADV_HUGEPAGE);
  Advise(WholeHugePages(extent), WholeHugePages(extent_), MADV_NOHUGEPAGE);
  Advise(extent, extent_, MADV_DONTNEED);
  extent_ = extent;
}

void BlockPool::Advise(size_t from, size_t to, int advice) const {
  while (from < to) {
    const size_t bytes =
        std::min(to - from, region_bytes_ - from % region_bytes_);
    if (advice == MADV_DONTNEED)
      ASAN_UNPOISON_MEMORY_REGION(Address(from), bytes);
    madvise(Address(from), bytes, advice);
    from += bytes;
  }
}

}  // namespace sherwood
