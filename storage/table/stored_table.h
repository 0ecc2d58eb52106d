#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/merged_write.h"
#include "sherwood/table_config.h"
#include "storage/table/change_tracker.h"
#include "storage/table/row_map.h"
#include "storage/table/table_counters.h"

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

// Metadata, weights and optimizer state.
size_t RowBytes(const TableConfig& config);
// About what a row of a large table takes, with its share of the maps.
size_t StoredRowBytes(const TableConfig& config);

// One table's rows on one server. Each method works on one slot's share, and
// the caller holds that slot's lock: shared for the const methods. The keys of
// a write are distinct, and its values finite.
class StoredTable {
 public:
  // `config` is complete. `memory` outlives the table.
  StoredTable(uint64_t id, const TableConfig& config, uint32_t slots,
              RowMemory& memory);

  uint64_t id() const { return id_; }
  uint32_t dim() const { return dim_; }
  size_t row_bytes() const { return row_bytes_; }
  // How many 4-byte words go with each key of a write.
  uint32_t WordsFor(WriteKind kind) const {
    if (kind == WriteKind::kLoad) return static_cast<uint32_t>(row_bytes_ / 4);
    return kind == WriteKind::kErase ? 0 : dim_;
  }

  // Starts loading what the first of these keys will need.
  void Prefetch(uint32_t slot, std::span<const Key> keys) const {
    maps_[slot].keys().Prefetch(keys);
  }

  // `found` may be null. Returns how many of the keys had a row.
  size_t Pull(uint32_t slot, std::span<const Key> keys, bool training,
              float* rows, bool* found) const;

  // `counts` is null if all are 1.
  Skipped Push(uint32_t slot, std::span<const Key> keys, const float* gradients,
               const uint32_t* counts, const Optimizer& optimizer,
               uint32_t time_s);
  Skipped Assign(uint32_t slot, std::span<const Key> keys, const float* rows,
                 const Optimizer& optimizer, uint32_t time_s);
  void Erase(uint32_t slot, std::span<const Key> keys);
  Skipped Load(uint32_t slot, std::span<const Key> keys, const float* rows);
  void Reserve(uint32_t slot, size_t rows) { maps_[slot].Reserve(rows); }

  void BeginCapture(uint32_t slot, Capture::Kind kind, Capture& capture) {
    changes_[slot].Begin(maps_[slot], kind, capture);
  }
  // Adds a fraction of a MiB, and moves the capture on.
  void ReadCapture(uint32_t slot, Capture& capture, RowBatch& batch) const;
  ChangeTracker& changes(uint32_t slot) { return changes_[slot]; }

  // Appends up to `limit` rows that follow `after`.
  void Scan(uint32_t slot, std::optional<Key> after, size_t limit,
            RowPage& page) const;

  const RowMap& map(uint32_t slot) const { return maps_[slot]; }

  TableUsage Usage(uint32_t slot) const {
    return {maps_[slot].keys().size(), maps_[slot].bytes()};
  }

  // These need no lock.
  TableCounters& counters() { return counters_; }

 private:
  template <typename WriteOld, typename WriteNew>
  Skipped Upsert(uint32_t slot, std::span<const Key> keys, WriteOld write_old,
                 WriteNew write_new);
  template <typename Write>
  Skipped Overwrite(uint32_t slot, std::span<const Key> keys, Write write);

  const uint64_t id_;
  const uint32_t dim_;
  const size_t row_bytes_;
  const Initializer initializer_;
  const uint64_t seed_;
  std::vector<RowMap> maps_;
  std::vector<ChangeTracker> changes_;
  // Every call writes them, so they share no cache line with what it reads.
  alignas(64) TableCounters counters_;
};

}  // namespace sherwood
