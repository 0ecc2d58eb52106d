#pragma once

#include <algorithm>
#include <cstddef>

#include "storage/memory/row_memory.h"

namespace sherwood {

// How --memory-limit is divided between rows and all else.
struct MemoryPlan {
  // Each half holds the largest message.
  static constexpr size_t kLeastRequestBytes = 36 << 20;
  // Code, stacks and buffers.
  static constexpr size_t kProgramBytes = 32 << 20;

  static size_t DefaultRequestBytes(size_t limit_bytes) {
    return std::clamp<size_t>(limit_bytes / 16, kLeastRequestBytes, 1 << 30);
  }

  // For requests, and the copies of them that are merged and logged.
  size_t working_bytes() const { return request_bytes / 2 * 3; }
  // For pushes that wait for their groups, twice over. It holds the largest.
  size_t group_bytes() const {
    return std::max<size_t>(request_bytes / 4, 26 << 20);
  }
  size_t reserve_bytes() const {
    return std::max<size_t>(limit_bytes / 64, 8 << 20);
  }

  // What is kept from rows while the process has `other_bytes` besides them. It
  // stays the same until those come near it, so that no burst evicts a row.
  size_t KeptBytes(size_t other_bytes) const {
    return std::max(kProgramBytes + working_bytes(),
                    other_bytes + working_bytes() / 3);
  }

  // `allowed_bytes` is as much as the machine could give rows.
  RowMemory::Limits ForRows(size_t other_bytes,
                            size_t allowed_bytes = SIZE_MAX) const {
    const size_t kept = KeptBytes(other_bytes) + reserve_bytes();
    const size_t mark =
        std::min(limit_bytes - std::min(limit_bytes, kept), allowed_bytes);
    return {mark, mark + reserve_bytes()};
  }

  // There are no requests yet, so rows that once fitted have room to spare.
  RowMemory::Limits ForRecovery() const {
    return {ForRows(0).mark_bytes, limit_bytes - kProgramBytes};
  }

  size_t limit_bytes = 0;
  size_t request_bytes = 0;
};

}  // namespace sherwood
