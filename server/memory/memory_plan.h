#pragma once

#include <algorithm>
#include <cstddef>

#include "base/saturating.h"
#include "storage/memory/row_memory.h"
#include "storage/slot/seen_writes.h"

namespace sherwood {

// How --memory-limit is divided between rows and all else.
struct MemoryPlan {
  static constexpr size_t kLeastRequestBytes = 8 << 20;
  // The program's code, stacks and buffers take this.
  static constexpr size_t kProgramBytes = 32 << 20;

  static size_t DefaultRequestBytes(size_t limit_bytes) {
    return std::clamp<size_t>(limit_bytes / 20, kLeastRequestBytes, 1 << 30);
  }

  // The memory for requests and replies, and for all that follows from them:
  // copies, steps that wait, the log's buffers, and what is kept for reuse.
  size_t working_bytes() const { return 2 * request_bytes + (16 << 20); }
  size_t log_buffer_bytes() const {
    return std::min<size_t>(request_bytes / 8, 64 << 20);
  }
  size_t idle_bytes() const {
    return std::min<size_t>(request_bytes / 4, 128 << 20);
  }
  size_t tail_bytes() const { return request_bytes / 2; }
  // Followers get two shares: for the keys that they have yet to get, and for
  // replies to them.
  size_t notes_bytes() const { return request_bytes / 2; }
  size_t feed_bytes() const { return request_bytes / 4; }
  size_t step_bytes() const { return request_bytes / 2; }
  // Lanes of shared memory mostly take the place of gRPC's buffers. If both are
  // in use, they are measured with the process's other bytes.
  size_t lane_bytes() const { return request_bytes / 2; }
  size_t reserve_bytes() const {
    return std::max<size_t>(limit_bytes / 64, 8 << 20);
  }

  // Each slot remembers each writer for an hour. That may take about an eighth
  // of the limit, from rows.
  size_t WritersPerSlot(size_t slots) const {
    return std::clamp<size_t>(
        limit_bytes / 8 / (slots * SeenWrites::kWriterBytes), 1024,
        kMaxWritersPerSlot);
  }

  // Returns the limits for rows, in a process that has `other_bytes` besides.
  // They count only once they are near what was planned, so that no burst
  // evicts a row. `allowed_bytes` is as much as the machine could give rows.
  RowMemory::Limits ForRows(size_t other_bytes,
                            size_t allowed_bytes = SIZE_MAX) const {
    const size_t kept =
        reserve_bytes() + std::max(kProgramBytes + working_bytes(),
                                   other_bytes + working_bytes() / 3);
    const size_t soft =
        std::min(SaturatingSub(limit_bytes, kept), allowed_bytes);
    // Rows that come back may take a second reserve, while nothing else needs
    // it. A server of format version 1 held more of them under one limit.
    const size_t unneeded = kept - reserve_bytes() -
                            std::max(kProgramBytes, other_bytes) -
                            working_bytes() / 3;
    const size_t most = soft + reserve_bytes();
    return {soft, most, most + std::min(reserve_bytes(), unneeded)};
  }

  // Returns the limits during a recovery. There are no requests yet, so rows
  // may take their room. Tables that have a policy give it back afterwards.
  RowMemory::Limits ForRecovery() const {
    RowMemory::Limits limits = ForRows(0);
    limits.load_bytes = limit_bytes - kProgramBytes;
    return limits;
  }

  size_t limit_bytes = 0;
  size_t request_bytes = 0;
};

}  // namespace sherwood
