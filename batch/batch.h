// The one form that a write has, from the client to the log.

#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "batch/routed_keys.h"

namespace sherwood {

// A load sets whole rows, with their metadata and optimizer state, or the
// metadata of waiting keys. Only a server makes one. The numbers are part of
// the log's format.
enum class WriteKind : uint8_t { kPush, kAssign, kErase, kLoad, kLoadWaiting };

constexpr bool SetsWeights(WriteKind kind) {
  return kind == WriteKind::kPush || kind == WriteKind::kAssign;
}
constexpr bool IsLoad(WriteKind kind) { return kind >= WriteKind::kLoad; }

// A view of one slot's share of a batch.
struct SlotBatch {
  uint32_t CountOf(size_t index) const {
    return counts != nullptr ? counts[index] : 1;
  }

  // Calls visit(table, cell) with each table's keys in turn.
  template <typename WidthOf, typename Visit>
  void ForEachCell(WidthOf width_of, Visit visit) const {
    for (size_t first = 0, end = 0, value = 0; first < keys.size();
         first = end) {
      const TableIndex table = tables[first];
      while (end < keys.size() && tables[end] == table) ++end;
      const size_t value_count = (end - first) * width_of(table);
      visit(table, SlotBatch{slot, keys.subspan(first, end - first),
                             tables + first, values.subspan(value, value_count),
                             counts != nullptr ? counts + first : nullptr});
      value += value_count;
    }
  }

  uint32_t slot = 0;
  std::span<const Key> keys;
  const TableIndex* tables = nullptr;
  std::span<const float> values;
  const uint32_t* counts = nullptr;  // Null if all are 1.
};

// A write's routed keys, with the values and count of each.
struct Batch {
  SlotBatch In(uint32_t slot) const {
    const auto [key, value] = routed->starts[slot];
    return {slot, routed->keys.span().subspan(key, routed->KeysIn(slot)),
            routed->tables.data() + key,
            values.span().subspan(value, routed->ValuesIn(slot)),
            counts.size() > 0 ? counts.data() + key : nullptr};
  }

  // Returns the memory that the batch holds.
  size_t bytes() const {
    return routed->keys.size() * (sizeof(Key) + sizeof(TableIndex)) +
           routed->starts.size() * sizeof(RoutedKeys::Start) +
           values.span().size_bytes() + counts.span().size_bytes();
  }

  std::shared_ptr<const RoutedKeys> routed;
  PooledArray<float> values;
  // How often each key of a push occurred. It is empty if all did once.
  PooledArray<uint32_t> counts;
};

}  // namespace sherwood
