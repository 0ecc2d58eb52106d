#include "storage/table/row_map.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace sherwood {

namespace {

// Packed bytes need no spare room. A row with this many saves enough to pay for
// more spare room in its map.
bool IsLight(RowLayout layout) {
  return layout.inline_bytes == 0 || layout.packed_bytes() >= 48;
}

}  // namespace

RowMap::RowMap(RowMemory::Account& account, RowLayout layout, uint64_t seed,
               uint32_t stagger)
    : layout_(layout),
      keys_(account,
            ValueSizeFor(layout.inline_bytes +
                         (layout.packed_bytes() > 0 ? kIndexBytes : 0)),
            IsLight(layout), seed, stagger),
      packed_(layout.packed_bytes() > 0
                  ? std::make_unique<PackedRows>(account, layout.packed_bytes())
                  : nullptr) {}

std::span<const std::byte> RowMap::BytesOf(Row row, Joined& joined) const {
  const auto [row_bytes, state_offset, inline_bytes] = layout_;
  if (!layout_.is_split()) return {row.head, row_bytes};
  std::memcpy(joined.data(), row.head, state_offset);
  std::memcpy(&joined[state_offset], row.state, row_bytes - state_offset);
  return {joined.data(), row_bytes};
}

void RowMap::SetBytes(Row row, const void* bytes) const {
  const auto [row_bytes, state_offset, inline_bytes] = layout_;
  std::memcpy(row.head, bytes, state_offset);
  std::memcpy(row.state, static_cast<const std::byte*>(bytes) + state_offset,
              row_bytes - state_offset);
}

Row RowMap::Insert(Key key, size_t ceiling) {
  const std::optional<uint32_t> index = packed_ ? packed_->Add(ceiling) : 0;
  if (!index) return {};
  if (packed_) directory_ = packed_->directory();
  std::byte* value = keys_.Insert(key, ceiling);
  if (value != nullptr) {
    if (packed_) IndexIn(value) = *index;
    return RowAt(value);
  }
  if (packed_) {
    packed_->Remove(*index);
    packed_->Trim();
  }
  return {};
}

std::optional<uint64_t> RowMap::EntriesFrom(uint64_t first, size_t limit,
                                            std::vector<Entry>& entries) const {
  return keys_.VisitFrom(first, limit, [&](Key key, std::byte* value) {
    entries.push_back({key, RowAt(value)});
  });
}

void RowMap::EntriesIn(uint64_t first, uint64_t last,
                       std::vector<Entry>& entries) const {
  keys_.VisitStep(first, last, [&](Key key, std::byte* value) {
    entries.push_back({key, RowAt(value)});
  });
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
    keys_.VisitFrom(first, SIZE_MAX, [&](Key, std::byte* value) {
      uint32_t& index = IndexIn(value);
      if (index < *surplus) return;
      const uint32_t lower =
          packed_->Add(SIZE_MAX).value_or(0);  // There is a place.
      std::memcpy(packed_->At(lower), packed_->At(index),
                  layout_.packed_bytes());
      packed_->Remove(std::exchange(index, lower));
    });
    packed_->Trim();
  }
  return keys_.RangeAt(first).next;
}

}  // namespace sherwood
