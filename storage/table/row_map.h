#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include <algorithm>

#include "storage/table/key_map.h"
#include "storage/table/packed_rows.h"

namespace sherwood {

// One tier of one table in one slot, inline or packed. Its methods keep the
// contracts of their namesakes in KeyMap.
class RowMap {
 public:
  RowMap(RowMemory& memory, size_t row_bytes, bool packed, uint64_t seed,
         uint32_t stagger);

  // Also starts loading each row's first `wanted_bytes`.
  void Find(std::span<const Key> keys, size_t wanted_bytes,
            std::byte** rows) const;
  std::byte* Find(Key key) const {
    std::byte* row = nullptr;
    if (size() > 0) Find({&key, 1}, sizeof(RowMetadata), &row);
    return row;
  }
  // Calls visit(first, rows) with the rows of keys[first] and on, a batch at a
  // time. A key with no row has null.
  template <typename Visit>
  void ForBatches(std::span<const Key> keys, size_t wanted_bytes,
                  Visit visit) const {
    std::array<std::byte*, KeyMap::kBatch> rows;
    for (size_t first = 0; first < keys.size(); first += rows.size()) {
      const size_t count = std::min(rows.size(), keys.size() - first);
      Find(keys.subspan(first, count), wanted_bytes, rows.data());
      visit(first, std::span<std::byte* const>(rows.data(), count));
    }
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

  const KeyMap& keys() const { return keys_; }
  size_t size() const { return keys_.size(); }
  size_t row_bytes() const { return row_bytes_; }
  size_t bytes() const {
    return keys_.bytes() + (packed_ ? packed_->bytes() : 0);
  }

 private:
  KeyMap keys_;
  size_t row_bytes_;
  std::optional<PackedRows> packed_;
};

}  // namespace sherwood
