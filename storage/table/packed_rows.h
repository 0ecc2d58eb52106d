#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/btree_set.h"
#include "base/prefetch.h"
#include "storage/memory/row_memory.h"

namespace sherwood {

// Rows, or their optimizer state, side by side in blocks. A 32-bit index finds
// each. A new row takes a place in the first block that has one, so the last
// blocks can be emptied.
class PackedRows {
 public:
  PackedRows(RowMemory::Account& account, size_t row_bytes)
      : row_bytes_(static_cast<uint32_t>(row_bytes)), account_(&account) {}

  // All that it takes to find a row. A copy of this saves each lookup a cache
  // miss, and lasts until a block is added.
  struct Directory {
    std::byte* const* EntryOf(uint32_t index) const {
      return blocks + (index >> kRowBits);
    }
    std::byte* At(uint32_t index, size_t row_bytes) const {
      return *EntryOf(index) + (index & kRowMask) * row_bytes;
    }

    std::byte* const* blocks = nullptr;
  };
  Directory directory() const { return {blocks_.data()}; }
  std::byte* At(uint32_t index) const {
    return directory().At(index, row_bytes_);
  }

  // Starts loading what Add reads, and the place that it is likely to give.
  void PrefetchAdd() const {
    Prefetch(chunks_.data(), lowest_open_ * sizeof(Chunk));
    Prefetch(static_cast<const void*>(blocks_.data()),
             lowest_open_ * sizeof(std::byte*));
    PrefetchRow(next_place_, row_bytes_);
  }
  // Returns the index of an uninitialized row, or nothing if there is no
  // memory.
  std::optional<uint32_t> Add(size_t ceiling);
  void Remove(uint32_t index);

  // The first index past the fewest blocks that hold this many rows, if there
  // are more blocks than those.
  std::optional<uint32_t> SurplusFrom(size_t rows) const;
  // Frees the blocks at the end that have no rows.
  void Trim();

  // Marks the account loose if the rows would fit fewer blocks.
  void NoteSurplus() const;

  // Move and GrowthFor work as KeyMap's do.
  void Move(const RowMemory::Moves& moves, size_t& left_bytes);
  size_t GrowthFor(size_t rows) const;

  size_t capacity() const { return capacity_; }
  size_t bytes() const {
    return block_bytes_ + chunks_.size() * kChunkOverheadBytes;
  }

 private:
  // An index is a block's number and a row's within it, so needs no division.
  static constexpr int kRowBits = 15;
  static constexpr uint32_t kRowMask = (1 << kRowBits) - 1;

  static constexpr uint32_t kNoChunk = UINT32_MAX;
  // A chunk's share of the heap.
  static constexpr uint16_t kChunkOverheadBytes = 48;

  struct Chunk {
    Block block;
    uint16_t capacity;
    uint16_t size = 0;
    uint16_t touched = 0;  // The places from here on have never been used.
    uint16_t removed = 0;  // A list that runs through the other free places.
  };

  size_t NextBlockBytes(size_t bytes) const;
  bool AddChunk(size_t ceiling);
  void SetOpen(uint32_t chunk, bool is_open);

  std::vector<Chunk> chunks_;
  std::vector<std::byte*> blocks_;  // Where each chunk starts.
  uint32_t row_bytes_;
  uint32_t lowest_open_ = kNoChunk;
  size_t size_ = 0;
  const std::byte* next_place_ = nullptr;  // Only a hint for prefetching.
  RowMemory::Account* account_;
  absl::btree_set<uint32_t> open_;  // The chunks that have a free place.
  size_t capacity_ = 0;
  size_t block_bytes_ = 0;  // The size of all the chunks.
};

}  // namespace sherwood
