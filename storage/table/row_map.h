#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "storage/table/key_map.h"
#include "storage/table/packed_rows.h"
#include "storage/table/row.h"

namespace sherwood {

// What a caller will read of each row.
enum class Wanted : uint8_t { kKey, kMetadata, kWeights, kAll };

// How much of each row is in its key's bucket: all of it, none, or all but the
// optimizer's state. The rest is packed, and the bucket ends in its index.
struct RowLayout {
  size_t packed_bytes() const { return row_bytes - inline_bytes; }
  bool is_split() const { return inline_bytes > 0 && inline_bytes < row_bytes; }
  bool ReadsPacked(Wanted wanted) const {
    if (wanted == Wanted::kKey) return false;
    return wanted == Wanted::kAll ? packed_bytes() > 0 : inline_bytes == 0;
  }
  size_t WantedBytes(Wanted wanted) const {
    if (wanted == Wanted::kKey) return 0;
    if (wanted == Wanted::kMetadata) return sizeof(RowMetadata);
    return wanted == Wanted::kWeights ? state_offset : row_bytes;
  }

  uint16_t row_bytes;
  uint16_t state_offset;
  uint16_t inline_bytes;
};

// The rows, or the waiting keys, of one table in one slot. Its methods keep the
// contracts of their namesakes in KeyMap.
class alignas(kCacheLineBytes) RowMap {
 public:
  struct Entry {
    Key key;
    Row row;
  };
  using Joined = std::array<std::byte, kMaxInlineRowBytes>;

  RowMap(RowMemory::Account& account, RowLayout layout, uint64_t seed,
         uint32_t stagger);

  Row Find(Key key) const {
    std::byte* value = keys_.Find(key);
    return value != nullptr ? RowAt(value) : Row();
  }
  // `value` is one of keys().
  Row RowAt(std::byte* value) const {
    std::byte* rest =
        layout_.packed_bytes() > 0
            ? directory_.At(IndexIn(value), layout_.packed_bytes())
            : nullptr;
    std::byte* head = layout_.inline_bytes > 0 ? value : rest;
    return {head, reinterpret_cast<float*>(
                      layout_.is_split() ? rest : head + layout_.state_offset)};
  }

  // Returns what RowAt reads besides the value, for a map with packed rows.
  const void* ChunkOf(std::byte* value) const {
    return static_cast<const void*>(directory_.EntryOf(IndexIn(value)));
  }

  // BytesOf and SetBytes treat a row as files do, as one run of bytes. BytesOf
  // uses `joined` to put a split row together.
  std::span<const std::byte> BytesOf(Row row, Joined& joined) const;
  void SetBytes(Row row, const void* bytes) const;

  // An insertion is a chain of cache misses too. Call these in order, some time
  // apart.
  void PrefetchMembers() const { Prefetch(this, kCacheLineBytes); }
  void PrefetchOwners(Key key) const {
    keys_.PrefetchMap(key);
    if (packed_) PrefetchBytes(packed_.get(), kCacheLineBytes);
  }
  void PrefetchInsert(Key key) const {
    keys_.PrefetchInsert(key);
    if (packed_) packed_->PrefetchAdd();
  }
  Row Insert(Key key, size_t ceiling = SIZE_MAX);

  // The key may be absent.
  void Erase(Key key);
  // Call this after erasures whose places no new key is about to take.
  void NoteSurplus() const {
    if (packed_) packed_->NoteSurplus();
  }

  std::optional<uint64_t> EntriesFrom(uint64_t first, size_t limit,
                                      std::vector<Entry>& entries) const;
  // Appends the entries that KeyMap::VisitStep would visit.
  void EntriesIn(uint64_t first, uint64_t last,
                 std::vector<Entry>& entries) const;

  // Calls visit(key, row) for each entry, and prefetches the rows ahead.
  template <typename Visit>
  void ForEach(std::span<const Entry> entries, Wanted wanted,
               Visit visit) const {
    constexpr size_t kRowsAhead = 8;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (layout_.ReadsPacked(wanted) && i + kRowsAhead < entries.size()) {
        const Row later = entries[i + kRowsAhead].row;
        PrefetchRow(
            layout_.is_split() ? static_cast<void*>(later.state) : later.head,
            layout_.WantedBytes(wanted) - layout_.inline_bytes);
      }
      visit(entries[i].key, entries[i].row);
    }
  }

  void Reserve(size_t rows, size_t ceiling) { keys_.Reserve(rows, ceiling); }

  // Takes one step of giving memory back. Returns the hash to go on from, if
  // any.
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
    const HashRange range = keys_.RangeAt(keys_.HashOf(key));
    return range.size >= range.ShareOf(capacity());
  }

  const RowLayout& layout() const { return layout_; }
  const KeyMap& keys() const { return keys_; }
  size_t size() const { return keys_.size(); }
  size_t bytes() const {
    return keys_.bytes() + (packed_ ? packed_->bytes() : 0);
  }

 private:
  uint32_t& IndexIn(std::byte* value) const {
    return *reinterpret_cast<uint32_t*>(value + layout_.inline_bytes);
  }

  // A lookup reads only the first cache line.
  RowLayout layout_;
  PackedRows::Directory directory_;
  KeyMap keys_;
  std::unique_ptr<PackedRows> packed_;  // Null if whole rows are inline.
};

}  // namespace sherwood
