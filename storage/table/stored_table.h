#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sherwood/table_config.h"
#include "storage/table/row_map.h"

namespace sherwood {

// Keys that a write left as they were.
struct Skipped {
  uint64_t overflowed = 0;   // The step would have made the row not finite.
  uint64_t turned_away = 0;  // There was no memory for a new row.

  Skipped& operator+=(const Skipped& other) {
    overflowed += other.overflowed;
    turned_away += other.turned_away;
    return *this;
  }
};

struct TableUsage {
  uint64_t rows = 0;
  uint64_t bytes = 0;
};

// Rows, in the order of a scan.
struct RowPage {
  std::vector<Key> keys;
  std::vector<float> rows;
  std::vector<uint32_t> counts;
};

// One table's rows on one server. Each method works on one slot's share, and
// the caller holds that slot's lock: shared for the const methods. The keys of
// a write are distinct, and its values finite.
class StoredTable {
 public:
  // `config` is complete. `memory` outlives the table.
  StoredTable(const TableConfig& config, uint32_t slots, RowMemory& memory);

  uint32_t dim() const { return dim_; }

  // Starts loading what the first of these keys will need.
  void Prefetch(uint32_t slot, std::span<const Key> keys) const {
    maps_[slot].keys().Prefetch(keys);
  }

  // `found` may be null.
  void Pull(uint32_t slot, std::span<const Key> keys, bool training,
            float* rows, bool* found) const;

  // `counts` is null if all are 1.
  Skipped Push(uint32_t slot, std::span<const Key> keys, const float* gradients,
               const uint32_t* counts, const Optimizer& optimizer,
               uint32_t time_s);
  Skipped Assign(uint32_t slot, std::span<const Key> keys, const float* rows,
                 const Optimizer& optimizer, uint32_t time_s);
  void Erase(uint32_t slot, std::span<const Key> keys);

  // Appends up to `limit` rows that follow `after`.
  void Scan(uint32_t slot, std::optional<Key> after, size_t limit,
            RowPage& page) const;

  TableUsage Usage(uint32_t slot) const {
    return {maps_[slot].keys().size(), maps_[slot].bytes()};
  }

 private:
  const uint32_t dim_;
  const size_t row_bytes_;
  const Initializer initializer_;
  const uint64_t seed_;
  std::vector<RowMap> maps_;
};

}  // namespace sherwood
