#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/pooled_array.h"
#include "sherwood/key.h"

namespace sherwood {

// A table's place in the list of one call's tables.
using TableIndex = uint16_t;

// The keys of all a call's tables, in order of slot and then of table. No table
// has a key twice.
//
// The values that go with the keys, such as gradients or pulled rows, lie end
// to end in the same order. A table's *width* is how many each of its keys has.
struct RoutedKeys {
  // A slot's first key and first value.
  struct Start {
    size_t key = 0;
    size_t value = 0;
  };

  // Fills in `starts` and `table_sizes` for keys that someone else has routed.
  // Returns false if they are not in order, or name a table that has no width.
  bool FindStarts(uint32_t slots);
  // Returns whether some table has a key twice. `starts` must be filled in.
  bool HasDuplicates() const;

  uint32_t slots() const { return static_cast<uint32_t>(starts.size() - 1); }
  size_t value_count() const { return starts.back().value; }
  size_t KeysIn(uint32_t slot) const {
    return starts[slot + 1].key - starts[slot].key;
  }
  size_t ValuesIn(uint32_t slot) const {
    return starts[slot + 1].value - starts[slot].value;
  }

  PooledArray<Key> keys;
  PooledArray<TableIndex> tables;  // The table of each key.
  // These two have an entry for each table.
  std::vector<uint32_t> widths;
  std::vector<size_t> table_sizes;
  std::vector<Start> starts;  // One for each slot, and one for the end.
};

}  // namespace sherwood
