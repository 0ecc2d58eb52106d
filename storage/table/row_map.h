#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>

#include "storage/table/key_map.h"
#include "storage/table/packed_rows.h"

namespace sherwood {

// One tier of one table in one slot, inline or packed. Its methods keep the
// contracts of their namesakes in KeyMap.
class alignas(kCacheLineBytes) RowMap {
 public:
  RowMap(RowMemory::Account& account, size_t row_bytes, bool packed,
         uint64_t seed, uint32_t stagger);

  std::byte* Find(Key key) const { return RowAt(keys_.Find(key)); }
  // From a value of keys(), or null.
  std::byte* RowAt(std::byte* value) const {
    return is_packed() && value != nullptr ? packed_->At(IndexIn(value))
                                           : value;
  }
  std::byte* Insert(Key key, size_t ceiling = SIZE_MAX);

  // The key may be absent.
  void Erase(Key key);
  // For after erasures whose places no new key is about to take.
  void NoteSurplus() const {
    if (packed_) packed_->NoteSurplus();
  }

  std::optional<uint64_t> EntriesFrom(
      uint64_t first, size_t limit, std::vector<KeyMap::Entry>& entries) const;
  void Reserve(size_t rows, size_t ceiling) { keys_.Reserve(rows, ceiling); }

  // One step of giving memory back. Returns the hash to go on from, if any.
  std::optional<uint64_t> Compact(uint64_t first);
  void Move(const RowMemory::Moves& moves, size_t& left_bytes) {
    keys_.Move(moves, left_bytes);
    if (packed_) packed_->Move(moves, left_bytes);
  }

  // How many rows it holds with no more memory.
  size_t capacity() const {
    return std::min(keys_.capacity(), packed_ ? packed_->capacity() : SIZE_MAX);
  }
  size_t GrowthFor(size_t rows) const {
    return keys_.GrowthFor(rows) + (packed_ ? packed_->GrowthFor(rows) : 0);
  }
  // Whether the key's map has its share of the capacity.
  bool IsCrowded(Key key) const {
    const KeyMap::Stretch stretch = keys_.StretchAt(keys_.HashOf(key));
    return stretch.size >= stretch.ShareOf(capacity());
  }

  bool is_packed() const { return packed_ != nullptr; }
  const KeyMap& keys() const { return keys_; }
  size_t size() const { return keys_.size(); }
  size_t row_bytes() const { return row_bytes_; }
  size_t bytes() const {
    return keys_.bytes() + (packed_ ? packed_->bytes() : 0);
  }

 private:
  static uint32_t& IndexIn(std::byte* value) {
    return *reinterpret_cast<uint32_t*>(value);
  }

  std::unique_ptr<PackedRows> packed_;
  KeyMap keys_;
  size_t row_bytes_;
};

}  // namespace sherwood
