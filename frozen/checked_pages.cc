#include "frozen/checked_pages.h"

#include <algorithm>
#include <new>

namespace sherwood::frozen {

CheckedPages::CheckedPages(std::span<const std::byte> file,
                           const Geometry& geometry)
    : pages_(file.first(geometry.checksums_offset)),
      checksums_(&file[geometry.checksums_offset]),
      seed_(geometry.seed),
      unchecked_(geometry.pages),
      passed_(static_cast<uint64_t*>(
          calloc(geometry.pages / 64 + 1, sizeof(uint64_t)))) {
  if (passed_ == nullptr) throw std::bad_alloc();
}

bool CheckedPages::Check(uint64_t first, uint64_t last) const {
  for (uint64_t page = first; page <= last; ++page) {
    if (HasPassed(page)) continue;
    const std::span rest = pages_.subspan(page * kPageBytes);
    if (!HasChecksum(rest.first(std::min(rest.size(), kPageBytes)),
                     seed_ + page,
                     Load<uint64_t>(checksums_ + page * sizeof(uint64_t))))
      return false;
    const uint64_t bit = uint64_t{1} << page % 64;
    if ((WordOf(page).fetch_or(bit) & bit) == 0) --Unchecked();
  }
  return true;
}

}  // namespace sherwood::frozen
