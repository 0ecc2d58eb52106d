#include "storage/table/packed_rows.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace sherwood {

std::optional<uint32_t> PackedRows::Add(RowMemory::Purpose purpose) {
  if (open_.empty() && !AddChunk(purpose)) return std::nullopt;
  const uint32_t number = *open_.begin();
  Chunk& chunk = chunks_[number];
  uint32_t index = number << kRowBits;
  if (chunk.size < chunk.touched) {
    index |= chunk.removed;
    std::memcpy(&chunk.removed, At(index), sizeof(chunk.removed));
  } else {
    index |= chunk.touched++;
  }
  if (++chunk.size == chunk.capacity) open_.erase(open_.begin());
  return index;
}

void PackedRows::Remove(uint32_t index) {
  Chunk& chunk = chunks_[index >> kRowBits];
  std::memcpy(At(index), &chunk.removed, sizeof(chunk.removed));
  chunk.removed = index & kRowMask;
  if (chunk.size-- == chunk.capacity) open_.insert(index >> kRowBits);
}

std::optional<uint32_t> PackedRows::SurplusFrom(size_t rows) const {
  size_t needed = chunks_.size();
  for (size_t left = capacity_;
       needed > 0 && left - chunks_[needed - 1].capacity >= rows;)
    left -= chunks_[--needed].capacity;
  if (needed == chunks_.size()) return std::nullopt;
  return needed << kRowBits;
}

void PackedRows::Trim() {
  while (!chunks_.empty() && chunks_.back().size == 0) {
    capacity_ -= chunks_.back().capacity;
    bytes_ -= SizeOf(chunks_.back().block);
    chunks_.pop_back();
    open_.erase(static_cast<uint32_t>(chunks_.size()));
  }
}

bool PackedRows::AddChunk(RowMemory::Purpose purpose) {
  if (chunks_.size() > UINT32_MAX >> kRowBits) return false;
  // Blocks grow with the table, so that the last one's slack stays small.
  const auto wanted =
      static_cast<int>(std::bit_width(std::max(bytes_ / 16, row_bytes_ * 2)));
  Block block = memory_->Allocate(
      std::clamp(wanted, RowMemory::kMinBlockBits, RowMemory::kMaxBlockBits),
      purpose);
  if (block == nullptr) return false;
  const auto capacity = static_cast<uint16_t>(SizeOf(block) / row_bytes_);
  capacity_ += capacity;
  bytes_ += SizeOf(block);
  open_.insert(static_cast<uint32_t>(chunks_.size()));
  chunks_.push_back({std::move(block), capacity});
  return true;
}

}  // namespace sherwood
