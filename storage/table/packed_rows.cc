#include "storage/table/packed_rows.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace sherwood {

std::optional<uint32_t> PackedRows::Add() {
  if (removed_ != kNone) {
    const uint32_t index = removed_;
    std::memcpy(&removed_, At(index), sizeof(removed_));
    return index;
  }
  if (next_ == end_) {
    if (blocks_.size() > kNone >> kRowBits) return std::nullopt;
    // Blocks grow with the table, so that the last one's slack stays small.
    const auto wanted =
        static_cast<int>(std::bit_width(std::max(bytes_ / 16, row_bytes_ * 2)));
    Block block = memory_->Allocate(
        std::clamp(wanted, RowMemory::kMinBlockBits, RowMemory::kMaxBlockBits));
    if (block == nullptr) return std::nullopt;
    next_ = static_cast<uint32_t>(blocks_.size() << kRowBits);
    end_ = next_ + static_cast<uint32_t>(SizeOf(block) / row_bytes_);
    bytes_ += SizeOf(block);
    blocks_.push_back(std::move(block));
  }
  return next_++;
}

void PackedRows::Remove(uint32_t index) {
  std::memcpy(At(index), &removed_, sizeof(removed_));
  removed_ = index;
}

}  // namespace sherwood
