#pragma once

#include <algorithm>
#include <vector>

#include "sherwood/client.h"

namespace sherwood::internal {

// Adds a batch of unique keys to a push, leaving out the keys whose count is 0.
// Nothing used those, and a push would give them rows.
inline void AddCounted(const PushBatch& batch, std::vector<PushBatch>& push) {
  const std::span<const uint32_t> counts = batch.options.counts;
  const size_t dim = batch.table.dim();
  for (size_t first = 0, size = 0; first < counts.size(); first += size + 1) {
    const auto rest = counts.subspan(first);
    size = std::ranges::find(rest, 0) - rest.begin();
    if (size == 0) continue;
    push.push_back({batch.table, batch.keys.subspan(first, size),
                    batch.gradients.subspan(first * dim, size * dim),
                    batch.options});
    push.back().options.counts = rest.first(size);
  }
}

}  // namespace sherwood::internal
