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
  RowMap(RowMemory& memory, size_t row_bytes, bool packed, uint64_t seed,
         uint32_t stagger);

  std::byte* Find(Key key) const { return RowAt(keys_.Find(key)); }
  // From a value of keys(), or null.
  std::byte* RowAt(std::byte* value) const {
    return is_packed() && value != nullptr ? packed_->At(IndexIn(value))
                                           : value;
  }
  std::byte* Insert(Key key, RowMemory::Purpose purpose = RowMemory::kToKeep);

  // The key may be absent.
  void Erase(Key key);

  std::optional<uint64_t> EntriesFrom(
      uint64_t first, size_t limit, std::vector<KeyMap::Entry>& entries) const;
  void Reserve(size_t rows) { keys_.Reserve(rows); }

  // One step of giving memory back. Returns the hash to go on from, if any.
  std::optional<uint64_t> Compact(uint64_t first, double load);

  // How many rows it holds with no more memory.
  size_t capacity() const {
    return std::min(keys_.capacity(), packed_ ? packed_->capacity() : SIZE_MAX);
  }
  // Whether the key's map has its share of those. Keeping to that
  // fills a slot evenly, so its rows fit the same memory when they are loaded
  // again, in other maps.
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
