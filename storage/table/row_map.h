#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "storage/table/key_map.h"
#include "storage/table/packed_rows.h"

namespace sherwood {

// One table's rows in one slot, inline or packed. Its methods keep the
// contracts of their namesakes in KeyMap.
class RowMap {
 public:
  RowMap(RowMemory& memory, size_t row_bytes, bool packed, uint64_t seed,
         uint32_t stagger);

  // Also starts loading each row's first `wanted_bytes`.
  void Find(std::span<const Key> keys, size_t wanted_bytes,
            std::byte** rows) const;
  std::byte* Insert(Key key);
  // The key may be absent.
  void Erase(Key key);

  std::optional<uint64_t> EntriesFrom(
      uint64_t first, size_t limit, std::vector<KeyMap::Entry>& entries) const;
  void Reserve(size_t rows) { keys_.Reserve(rows); }

  const KeyMap& keys() const { return keys_; }
  size_t bytes() const {
    return keys_.bytes() + (packed_ ? packed_->bytes() : 0);
  }

 private:
  KeyMap keys_;
  std::optional<PackedRows> packed_;
};

}  // namespace sherwood
