#include "storage/table/packed_rows.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace sherwood {

std::optional<uint32_t> PackedRows::Add(size_t ceiling) {
  if (lowest_open_ == kNoChunk && !AddChunk(ceiling)) return std::nullopt;
  ++size_;
  const uint32_t number = lowest_open_;
  Chunk& chunk = chunks_[number];
  uint32_t index = number << kRowBits;
  if (chunk.size < chunk.touched) {
    index |= chunk.removed;
    std::memcpy(&chunk.removed, At(index), sizeof(chunk.removed));
  } else {
    index |= chunk.touched++;
  }
  if (++chunk.size == chunk.capacity) SetOpen(number, false);
  next_place_ = At(index) + row_bytes_;
  return index;
}

void PackedRows::Remove(uint32_t index) {
  Chunk& chunk = chunks_[index >> kRowBits];
  std::memcpy(At(index), &chunk.removed, sizeof(chunk.removed));
  chunk.removed = index & kRowMask;
  if (chunk.size-- == chunk.capacity) SetOpen(index >> kRowBits, true);
  --size_;
}

std::optional<uint32_t> PackedRows::SurplusFrom(size_t rows) const {
  size_t needed = chunks_.size();
  for (size_t left = capacity_;
       needed > 0 && left - chunks_[needed - 1].capacity >= rows;)
    left -= chunks_[--needed].capacity;
  if (needed == chunks_.size()) return std::nullopt;
  return needed << kRowBits;
}

void PackedRows::NoteSurplus() const {
  if (!chunks_.empty() && size_ + chunks_.back().capacity <= capacity_)
    account_->NoteLoose();
}

void PackedRows::Trim() {
  while (!chunks_.empty() && chunks_.back().size == 0) {
    capacity_ -= chunks_.back().capacity;
    block_bytes_ -= SizeOf(chunks_.back().block);
    chunks_.pop_back();
    blocks_.pop_back();
    SetOpen(static_cast<uint32_t>(chunks_.size()), false);
  }
}

void PackedRows::Move(const RowMemory::Moves& moves, size_t& left_bytes) {
  for (Chunk& chunk : chunks_) {
    if (left_bytes == 0 || !moves.Has(chunk.block)) continue;
    Block lower = account_->AllocateLower(chunk.block, moves);
    if (lower == nullptr) continue;
    std::memcpy(lower.get(), chunk.block.get(),
                size_t{chunk.touched} * row_bytes_);
    left_bytes -= std::min(left_bytes, SizeOf(lower));
    blocks_[&chunk - chunks_.data()] = lower.get();
    chunk.block = std::move(lower);
  }
}

size_t PackedRows::GrowthFor(size_t rows) const {
  size_t blocks = 0, bytes = block_bytes_;
  for (size_t capacity = capacity_; capacity < rows; ++blocks) {
    const size_t next = NextBlockBytes(bytes);
    capacity += next / row_bytes_;
    bytes += next;
  }
  return bytes - block_bytes_ + blocks * kChunkOverheadBytes;
}

// Blocks grow with the `bytes` before them, so the last one's slack is small.
// None holds more rows than an index can tell apart.
size_t PackedRows::NextBlockBytes(size_t bytes) const {
  const size_t most =
      std::min(kMostBlockBytes, std::bit_floor(size_t{row_bytes_}) << kRowBits);
  return std::clamp(
      2 * std::bit_floor(std::max(bytes / 16, size_t{row_bytes_} * 2)),
      kLeastBlockBytes, most);
}

bool PackedRows::AddChunk(size_t ceiling) {
  if (chunks_.size() > UINT32_MAX >> kRowBits) return false;
  std::vector<Block> blocks = account_->Allocate(
      {1, NextBlockBytes(block_bytes_), kChunkOverheadBytes}, ceiling);
  if (blocks.empty()) return false;
  Block& block = blocks[0];
  const auto capacity = static_cast<uint16_t>(SizeOf(block) / row_bytes_);
  capacity_ += capacity;
  block_bytes_ += SizeOf(block);
  SetOpen(static_cast<uint32_t>(chunks_.size()), true);
  blocks_.push_back(block.get());
  chunks_.push_back({std::move(block), capacity});
  return true;
}

void PackedRows::SetOpen(uint32_t chunk, bool is_open) {
  is_open ? void(open_.insert(chunk)) : void(open_.erase(chunk));
  lowest_open_ = open_.empty() ? kNoChunk : *open_.begin();
}

}  // namespace sherwood
