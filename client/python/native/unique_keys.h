#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/pooled_array.h"
#include "sherwood/cuda/lookup.h"

namespace sherwood::python {

// A lookup's distinct keys, table after table. Its summed gradients are one
// array of 32-bit words: a row for each key, and then a count for each.
struct UniqueKeys {
  void Add(const Table& table, std::span<const Key> keys) {
    tables.push_back({table, keys, key_count, value_count});
    key_count += keys.size();
    value_count += keys.size() * table.dim();
  }

  PooledArray<Key> storage;  // What the tables' keys point into.
  std::vector<cuda::TablePlace> tables;
  size_t key_count = 0;
  size_t value_count = 0;
};

}  // namespace sherwood::python
