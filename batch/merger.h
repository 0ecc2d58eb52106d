#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "base/width.h"
#include "batch/batch.h"
#include "batch/key_plan.h"

namespace sherwood {

// Makes a batch from what a caller has for each of a plan's keys. A push sums
// the gradients of equal keys in the caller's order, and other writes keep the
// last row.
class Merger {
 public:
  // `has_counts` says that some key may be added with a count other than 1.
  Merger(WriteKind kind, const KeyPlan& plan, bool has_counts)
      : plan_(plan),
        sums_(kind == WriteKind::kPush),
        positions_(plan.routed()->widths.size()),
        batch_{plan.routed(),
               PooledArray<float>(plan.routed()->value_count())} {
    if (sums_ && (has_counts || plan.has_duplicates()))
      batch_.counts = PooledArray<uint32_t>(plan.routed()->keys.size());
  }

  // Takes a table's next keys: `for_each_key(add)` calls add(row, count, scale)
  // for each in turn.
  template <typename ForEachKey>
  void Add(size_t table, ForEachKey for_each_key) {
    const KeyPlan::Places places = plan_.Of(table);
    const size_t any_width = batch_.routed->widths[table];
    float* const values = batch_.values.data();
    uint32_t* const counts = batch_.counts.data();
    size_t position = positions_[table];
    if (sums_ && !plan_.has_duplicates()) {
      WithWidth(any_width, [&](auto width) {
        for_each_key([&](const float* row, uint32_t count, float scale) {
          const auto [index, value] = places[position++];
          SetScaled(row, scale, width, values + value);
          if (counts != nullptr) counts[index] = count;
        });
      });
    } else if (sums_) {
      WithWidth(any_width, [&](auto width) {
        // Starting a table's sums just before its turn leaves them in the
        // cache. They start at -0, since adding that changes no number, not
        // even -0.
        for (const auto [index, value] :
             position == 0 ? plan_.DistinctOf(table)
                           : std::span<const KeyPlan::Place>()) {
          std::fill_n(values + value, size_t{width}, -0.F);
          if (counts != nullptr) counts[index] = 0;
        }
        for_each_key([&](const float* row, uint32_t count, float scale) {
          const auto [index, value] = places[position++];
          AddScaled(row, scale, width, values + value);
          if (counts != nullptr)
            counts[index] = static_cast<uint32_t>(std::min<uint64_t>(
                uint64_t{counts[index]} + count, UINT32_MAX));
        });
      });
    } else if (any_width > 0) {
      for_each_key([&](const float* row, uint32_t, float) {
        std::memcpy(values + places[position++].value, row,
                    any_width * sizeof(float));
      });
    }
    positions_[table] = position;
  }

  // Takes a table's next keys from arrays. `counts` is null if all are 1.
  void Add(size_t table, size_t key_count, const float* rows,
           const uint32_t* counts, float scale = 1) {
    const size_t width = batch_.routed->widths[table];
    Add(table, [=](auto add) {
      for (size_t i = 0; i < key_count; ++i)
        add(rows + i * width, counts != nullptr ? counts[i] : 1, scale);
    });
  }

  // Every key must have been added.
  Batch Finish() && { return std::move(batch_); }

 private:
  const KeyPlan& plan_;
  const bool sums_;
  std::vector<size_t> positions_;  // The next key of each table.
  Batch batch_;
};

// Merges a write whose arrays go table after table, as the plan's keys did.
inline Batch Merge(WriteKind kind, const KeyPlan& plan, const float* values,
                   const uint32_t* counts = nullptr) {
  Merger merger(kind, plan, counts != nullptr);
  for (size_t table = 0; const uint32_t width : plan.routed()->widths) {
    const size_t key_count = plan.KeyCountOf(table);
    merger.Add(table++, key_count, values, counts);
    values += key_count * width;
    if (counts != nullptr) counts += key_count;
  }
  return std::move(merger).Finish();
}

}  // namespace sherwood
