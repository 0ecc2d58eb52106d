#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/copy_row.h"
#include "core/pooled_array.h"
#include "core/prefetch.h"
#include "core/routed_keys.h"

namespace sherwood {

// A load sets whole rows, with their metadata and optimizer state, or the
// metadata of waiting keys. Only a server makes one. The numbers are part of
// the log's format.
enum class WriteKind : uint8_t { kPush, kAssign, kErase, kLoad, kLoadWaiting };

// One table's part of a write, with each key once and in order of slot.
class MergedWrite {
 public:
  MergedWrite(WriteKind kind, std::span<const Key> batch, uint32_t dim,
              uint32_t slots, bool counted)
      : routed_(batch, slots),
        sums_(kind == WriteKind::kPush),
        dim_(kind == WriteKind::kErase ? 0 : dim),
        values_(routed_.keys.size() * dim_),
        counts_(sums_ && (counted || routed_.has_duplicates())
                    ? routed_.keys.size()
                    : 0) {}

  // From arrays with an entry for each key. `counts` is null if all are 1.
  static MergedWrite Of(WriteKind kind, std::span<const Key> batch,
                        const float* values, const uint32_t* counts,
                        uint32_t dim, uint32_t slots) {
    MergedWrite merged(kind, batch, dim, slots, counts != nullptr);
    for (size_t i = 0; i < batch.size(); ++i)
      merged.Add(values + i * merged.dim_, counts != nullptr ? counts[i] : 1);
    return merged;
  }

  // Takes what goes with the batch's next key. A push sums the gradients of
  // equal keys, in this order, and an assign keeps the last row.
  void Add(const float* row, uint32_t count = 1, float scale = 1) {
    const uint32_t index = routed_.index_of[position_];
    const bool first =
        !sums_ || !routed_.has_duplicates() || routed_.IsFirst(position_);
    if (const size_t ahead = position_ + kScatteredRowsAhead;
        dim_ > 0 && ahead < routed_.index_of.size())
      PrefetchRow(&values_[size_t{routed_.index_of[ahead]} * dim_],
                  dim_ * sizeof(float));
    ++position_;
    float* value = values_.data() + size_t{index} * dim_;
    if (first && scale == 1) {
      CopyRow(row, dim_, value);
    } else {
      if (first) std::fill_n(value, dim_, 0);
      for (uint32_t i = 0; i < dim_; ++i) value[i] += row[i] * scale;
    }
    if (counts_.size() > 0) {
      const uint64_t before = first ? 0 : counts_[index];
      counts_[index] =
          static_cast<uint32_t>(std::min<uint64_t>(before + count, UINT32_MAX));
    }
  }

  const RoutedKeys& routed() const { return routed_; }
  std::span<const Key> keys() const { return routed_.keys.span(); }
  std::span<const float> values() const { return values_.span(); }
  // Empty if every count is 1.
  std::span<const uint32_t> counts() const { return counts_.span(); }

  // All that it holds.
  size_t bytes() const {
    return routed_.index_of.size() * (sizeof(Key) + 2 * sizeof(uint32_t)) +
           (routed_.slot_starts.size() + values_.size() + counts_.size()) * 4;
  }

 private:
  RoutedKeys routed_;
  bool sums_;
  uint32_t dim_;
  PooledArray<float> values_;
  PooledArray<uint32_t> counts_;
  size_t position_ = 0;
};

}  // namespace sherwood
