#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <span>

#include "base/owned.h"
#include "frozen/format.h"

namespace sherwood::frozen {

// Checks each page of a file against its checksum when the page is first used,
// and keeps a bit that says so. It is thread-safe.
class CheckedPages {
 public:
  CheckedPages(std::span<const std::byte> file, const Geometry& geometry);

  // Returns whether the pages that hold these bytes are undamaged. `size` is
  // not 0.
  bool AreSound(uint64_t offset, uint64_t size) const {
    const uint64_t first = offset / kPageBytes;
    const uint64_t last = (offset + size - 1) / kPageBytes;
    if (last - first < 2 && HasPassed(first) && HasPassed(last)) [[likely]]
      return true;
    return Check(first, last);
  }

  bool HaveAllPassed() const {
    return Unchecked().load(std::memory_order_relaxed) == 0;
  }

 private:
  std::atomic_ref<uint64_t> Unchecked() const {
    return std::atomic_ref(unchecked_);
  }
  std::atomic_ref<uint64_t> WordOf(uint64_t page) const {
    return std::atomic_ref(passed_.get()[page / 64]);
  }
  bool HasPassed(uint64_t page) const {
    return (WordOf(page).load(std::memory_order_relaxed) >> page % 64 & 1) != 0;
  }
  bool Check(uint64_t first, uint64_t last) const;

  std::span<const std::byte> pages_;
  const std::byte* checksums_;
  uint64_t seed_;
  mutable uint64_t unchecked_;  // How many pages have yet to pass.
  // The bits come from calloc, whose zeros cost nothing until they are used.
  Owned<uint64_t, free> passed_;
};

}  // namespace sherwood::frozen
