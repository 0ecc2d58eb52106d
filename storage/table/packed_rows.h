#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "storage/memory/row_memory.h"

namespace sherwood {

// Rows side by side in blocks. A row never moves, and a 32-bit index finds it.
class PackedRows {
 public:
  PackedRows(RowMemory& memory, size_t row_bytes)
      : memory_(&memory), row_bytes_(row_bytes) {}

  std::byte* At(uint32_t index) const {
    return blocks_[index >> kRowBits].get() + (index & kRowMask) * row_bytes_;
  }

  // The index of an uninitialized row, or nothing if there is no memory.
  std::optional<uint32_t> Add();
  void Remove(uint32_t index);

  size_t bytes() const { return bytes_; }

 private:
  // An index is a block's number and a row's within it, so needs no division.
  static constexpr int kRowBits = 15;
  static constexpr uint32_t kRowMask = (1 << kRowBits) - 1;
  static constexpr uint32_t kNone = UINT32_MAX;

  RowMemory* memory_;
  size_t row_bytes_;
  std::vector<Block> blocks_;
  size_t bytes_ = 0;
  uint32_t next_ = 0;  // Never used yet, up to `end_`.
  uint32_t end_ = 0;
  uint32_t removed_ = kNone;  // A list that runs through the removed rows.
};

}  // namespace sherwood
