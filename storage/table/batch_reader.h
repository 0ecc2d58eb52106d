#pragma once

#include <span>

#include "batch/routed_keys.h"
#include "storage/table/cold_hits.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// Copies the weights of a pull's keys out of their tables. It is for one
// thread.
class BatchReader {
 public:
  // One slot's share of the pull, and where its answers go.
  struct Share {
    uint32_t slot;
    std::span<const Key> keys;
    const TableIndex* tables;
    std::span<float> rows;
    bool* found;  // Null if it is not wanted.
  };

  // A key with no row reads as its `initial` value, or else as zeros.
  BatchReader(std::span<StoredTable* const> tables, bool initial)
      : tables_(tables), initial_(initial), hits_(tables.size()) {}
  BatchReader(const BatchReader&) = delete;

  // The caller holds the slots' locks.
  void Read(std::span<const Share> shares);
  // Fills in the cold rows, which Read has treated as absent.
  void ReadCold(const Share& share, std::span<const ColdHit> hits);

  StoredTable* table(TableIndex index) const { return tables_[index]; }

  // Adds its hits to the tables' counters. Call it once, at the end.
  void CountHits() const;

 private:
  const std::span<StoredTable* const> tables_;
  const bool initial_;
  // The keys that had a row, in one table.
  struct Hits {
    size_t hot = 0;
    size_t cold = 0;
  };
  std::vector<Hits> hits_;
};

}  // namespace sherwood
