#include "storage/table/row_finder.h"

#include <utility>

namespace sherwood {
namespace {

// Stands in for a map that has no keys, and may have no block.
const KeyMap::Home& Nowhere() {
  static std::array<std::byte, Buckets::kWindow> tags = {};
  static const KeyMap::Home home = {{tags.data()}};
  return home;
}

}  // namespace

std::byte* const* RowFinder::Find() {
  const std::span lookups(lookups_.data(), std::exchange(count_, 0));
  for (Lookup& lookup : lookups) {
    const KeyMap& keys = lookup.map->keys();
    lookup.hash = keys.HashOf(lookup.key);
    if (keys.size() > 0) keys.PrefetchGroup(lookup.hash);
  }

  for (Lookup& lookup : lookups) {
    const KeyMap& keys = lookup.map->keys();
    const KeyMap::Home home =
        keys.size() > 0 ? keys.HomeOf(lookup.hash) : Nowhere();
    PrefetchBytes(home.buckets.tags() + home.index, Buckets::kWindow);
    lookup.home = home;
  }

  for (size_t i = 0; i < lookups.size(); ++i) {
    const auto& [map, key, hash, home, wanted_bytes] = lookups[i];
    const uint32_t distance = home.buckets.Guess(key, home.index);
    rows_[i] = nullptr;
    if (distance == Buckets::kFar) continue;
    rows_[i] = home.buckets.Value(home.index + distance);
    PrefetchRow(rows_[i] - sizeof(Key),
                sizeof(Key) +
                    std::min<uint32_t>(wanted_bytes, home.buckets.value_bytes));
  }

  for (size_t i = 0; i < lookups.size(); ++i) {
    const auto& [map, key, hash, home, wanted_bytes] = lookups[i];
    std::byte* row = rows_[i];
    if (row != nullptr ? Buckets::KeyOf(row) != key
                       : home.buckets.RunsFar(home.index))
      row = home.buckets.Find(key, home.index);
    if (row != nullptr && map->is_packed())
      PrefetchRow(row = map->RowAt(row), wanted_bytes);
    rows_[i] = row;
  }
  return rows_.data();
}

}  // namespace sherwood
