// What inspecting and comparing share.

#pragma once

#include <bit>
#include <cmath>
#include <span>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood::inspect {

using OnProgress = absl::FunctionRef<void(uint64_t done, uint64_t total)>;

// Returns the L2 norm, which is finite if all the weights are.
inline double NormOf(std::span<const float> weights) {
  double squares = 0;
  for (const double weight : weights) squares += weight * weight;
  return std::sqrt(squares);
}

// Calls visit(key, row) for each selected row, as RowFormat describes it.
template <typename Visit>
absl::Status ForEachSavedRow(Checkpoint& checkpoint,
                             const Checkpoint::Selection& selection,
                             Visit visit) {
  return checkpoint.Read(selection, [&](const RowsChunk& chunk) {
    if (chunk.key_state != kRows || chunk.rows.empty()) return absl::OkStatus();
    const size_t row_bytes = chunk.rows.size() / chunk.keys.size();
    for (size_t i = 0; i < chunk.keys.size(); ++i)
      visit(chunk.keys[i], &chunk.rows[i * row_bytes]);
    return absl::OkStatus();
  });
}

// Calls read(range) for equal shares of all keys, each with no more than `most`
// of a `total` that is spread evenly over them.
inline absl::Status InRanges(
    uint64_t total, uint64_t most,
    absl::FunctionRef<absl::Status(const KeyRange&)> read) {
  const auto ranges = static_cast<uint32_t>(
      std::bit_ceil(std::min<uint64_t>(total / most + 1, kMaxSlots)));
  for (uint32_t range = 0; range < ranges; ++range)
    RETURN_IF_ERROR(
        read(KeyRange::Of(ranges, [&](uint32_t i) { return i == range; })));
  return absl::OkStatus();
}

}  // namespace sherwood::inspect
