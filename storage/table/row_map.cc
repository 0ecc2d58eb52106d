#include "storage/table/row_map.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "storage/table/row.h"

namespace sherwood {

RowMap::RowMap(RowMemory::Account& account, size_t row_bytes, bool packed,
               uint64_t seed, uint32_t stagger)
    : packed_(packed ? std::make_unique<PackedRows>(account, row_bytes)
                     : nullptr),
      keys_(account,
            packed ? kIndexBytes
                   : *std::ranges::lower_bound(kValueSizes, row_bytes),
            seed, stagger),
      row_bytes_(row_bytes) {}

std::byte* RowMap::Insert(Key key, size_t ceiling) {
  if (!packed_) return keys_.Insert(key, ceiling);
  const std::optional<uint32_t> index = packed_->Add(ceiling);
  if (!index) return nullptr;
  std::byte* value = keys_.Insert(key, ceiling);
  if (value == nullptr) {
    packed_->Remove(*index);
    packed_->Trim();
    return nullptr;
  }
  IndexIn(value) = *index;
  return packed_->At(*index);
}

std::optional<uint64_t> RowMap::EntriesFrom(
    uint64_t first, size_t limit, std::vector<KeyMap::Entry>& entries) const {
  const size_t old = entries.size();
  const std::optional<uint64_t> next = keys_.EntriesFrom(first, limit, entries);
  for (size_t i = old; packed_ && i < entries.size(); ++i)
    entries[i].value = packed_->At(IndexIn(entries[i].value));
  return next;
}

void RowMap::Erase(Key key) {
  std::byte* value = keys_.Find(key);
  if (value == nullptr) return;
  if (packed_) packed_->Remove(IndexIn(value));
  keys_.Erase(key);
}

std::optional<uint64_t> RowMap::Compact(uint64_t first) {
  keys_.Compact(first);
  if (const auto surplus =
          packed_ ? packed_->SurplusFrom(size()) : std::nullopt) {
    std::vector<KeyMap::Entry> entries;
    keys_.EntriesFrom(first, SIZE_MAX, entries);
    for (const auto& [key, value] : entries) {
      uint32_t& index = IndexIn(value);
      if (index < *surplus) continue;
      const uint32_t lower =
          packed_->Add(SIZE_MAX).value_or(0);  // There is a place.
      std::memcpy(packed_->At(lower), packed_->At(index), row_bytes_);
      packed_->Remove(std::exchange(index, lower));
    }
    packed_->Trim();
  }
  return keys_.StretchAt(first).next;
}

}  // namespace sherwood
