#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "storage/table/row_map.h"

namespace sherwood {

// What the caller of FindRows will read of each row.
enum class Wanted : uint8_t { kMetadata, kWeights, kAll };

// One key's search. That is a chain of cache misses, so it goes in stages, and
// each stage starts loading what the next one reads.
template <Wanted kWanted>
class RowSearch {
 public:
  void Begin(const RowMap& map, Key key) {
    map_ = &map;
    key_ = key;
    Prefetch(map_);
  }

  void Hash() {
    const KeyMap& keys = map_->keys();
    hash_ = keys.HashOf(key_);
    if (keys.size() > 0) keys.PrefetchSegment(hash_);
    if (map_->packed() != nullptr) map_->packed()->PrefetchMembers();
  }

  void FindHome() {
    // This stands in for a map that has no keys, and may have no block.
    static constinit std::array<std::byte, Buckets::kWindow> no_tags = {};
    const KeyMap& keys = map_->keys();
    home_ =
        keys.size() > 0 ? keys.HomeOf(hash_) : KeyMap::Home{{no_tags.data()}};
    PrefetchBytes(home_.buckets.tags() + home_.index, Buckets::kWindow);
  }

  void GuessBucket() {
    const auto& [buckets, home] = home_;
    const uint32_t distance = buckets.Guess(key_, home);
    row_.head = nullptr;
    if (distance == Buckets::kFar) return;
    row_.head = buckets.Value(home + distance);
    PrefetchBytes(
        row_.head - sizeof(Key),
        sizeof(Key) + std::min<size_t>(WantedBytes(), buckets.value_bytes));
  }

  void CheckBucket() {
    const auto& [buckets, home] = home_;
    std::byte* value = row_.head;
    if (value != nullptr ? Buckets::KeyOf(value) != key_
                         : buckets.RunsFar(home))
      value = buckets.Find(key_, home);
    row_.head = value;
    if (value == nullptr) return;
    const RowLayout& layout = map_->layout();
    if (kWanted != Wanted::kAll && layout.inline_bytes > 0) return;
    row_ = map_->RowAt(value);
    if (layout.inline_bytes == 0) {
      PrefetchRow(row_.head, WantedBytes());
    } else if (layout.is_split()) {
      PrefetchBytes(row_.state, layout.row_bytes - layout.state_offset);
    }
  }

  // Its state is set only if all of the row is wanted.
  Row row() const { return row_; }

 private:
  size_t WantedBytes() const {
    if (kWanted == Wanted::kMetadata) return sizeof(RowMetadata);
    return kWanted == Wanted::kWeights ? map_->layout().state_offset
                                       : map_->layout().row_bytes;
  }

  const RowMap* map_;
  Key key_;
  uint64_t hash_;
  KeyMap::Home home_;
  Row row_;
};

// Finds `count` keys, each in any map, through one pipeline. While one key's
// row is used, later keys are at earlier stages, so all their misses overlap.
//
// It calls begin(search) for each key in turn, and visit(row) in the same
// order. Neither may add or erase a key.
template <Wanted kWanted, typename Begin, typename Visit>
void FindRows(size_t count, Begin begin, Visit visit) {
  // How many keys each stage runs behind the first. The stages that wait for
  // main memory get the most time.
  constexpr size_t kHash = 4, kHome = 8, kGuess = 18, kCheck = 30, kVisit = 40;
  std::array<RowSearch<kWanted>, std::bit_ceil(kVisit + 1)> ring;
  const auto at = [&](size_t index) -> RowSearch<kWanted>& {
    return ring[index % ring.size()];
  };
  // An index that is below 0 wraps around, and is then past `count`.
  for (size_t i = 0; i < count + kVisit; ++i) {
    if (i < count) begin(at(i));
    if (i - kHash < count) at(i - kHash).Hash();
    if (i - kHome < count) at(i - kHome).FindHome();
    if (i - kGuess < count) at(i - kGuess).GuessBucket();
    if (i - kCheck < count) at(i - kCheck).CheckBucket();
    if (i - kVisit < count) visit(at(i - kVisit).row());
  }
}

// This does the same for the keys of one map, with visit(key, row).
template <Wanted kWanted, typename Visit>
void FindRows(const RowMap& map, std::span<const Key> keys, Visit visit) {
  size_t begun = 0, visited = 0;
  FindRows<kWanted>(
      keys.size(), [&](auto& search) { search.Begin(map, keys[begun++]); },
      [&](Row row) { visit(keys[visited++], row); });
}

// Goes through the keys of several slots' shares, one share after another.
template <typename Share>
class KeyCursor {
 public:
  explicit KeyCursor(std::span<Share> shares) : share_(shares.data()) {}

  // Moves to the next key, which must exist. Returns its index in its share.
  size_t Next() {
    for (; next_ == share_->keys.size(); next_ = 0) ++share_;
    return next_++;
  }
  Share& share() const { return *share_; }

 private:
  Share* share_;
  size_t next_ = 0;
};

template <typename Share>
size_t CountKeys(std::span<Share> shares) {
  size_t count = 0;
  for (const Share& share : shares) count += share.keys.size();
  return count;
}

}  // namespace sherwood
