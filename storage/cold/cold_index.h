#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/memory/row_memory.h"

namespace sherwood {

// Where one table's cold rows in one slot are, in about 7 bytes for each.
//
// It has no keys. An *entry* is a *tag*, which is the first 30 bits of a key's
// hash, and the position of a record in the table's files. Keys may share a
// tag, and only their records tell them apart.
//
// Entries lie in order, in *pages* of a few hundred. A page stores each tag as
// its distance from the page's first, so as the positions of a growing table
// get longer, its tags get shorter. The const methods may run concurrently.
class ColdIndex {
 public:
  // The tag is its upper half, and the position its lower.
  using Entry = uint64_t;
  using Entries = std::span<const Entry>;

  static constexpr int kTagBits = 30;
  static uint32_t TagOfHash(uint64_t hash) { return hash >> (64 - kTagBits); }
  static uint64_t FirstHashOf(uint32_t tag) {
    return uint64_t{tag} << (64 - kTagBits);
  }
  static Entry EntryFor(uint64_t hash, uint32_t position) {
    return uint64_t{TagOfHash(hash)} << 32 | position;
  }
  static uint32_t TagOf(Entry entry) { return entry >> 32; }
  static uint32_t PositionOf(Entry entry) {
    return static_cast<uint32_t>(entry);
  }

  explicit ColdIndex(RowMemory::Account& account) : account_(account) {}

  // These start loading what a search reads. Call them in order, some time
  // apart.
  void PrefetchPage(uint32_t tag) const;
  void PrefetchEntries(uint32_t tag) const;

  // Visits the entries in order, from this tag on, until `visit` returns false.
  void VisitFrom(uint32_t tag, absl::FunctionRef<bool(Entry)> visit) const;
  bool Has(Entry entry) const;

  // Inserts an entry that is absent. Returns false, with nothing changed, if
  // the system refuses memory. No limit applies, since an entry takes the place
  // of a row.
  bool Insert(Entry entry);
  // Inserts ascending entries. It fails if one is present already or memory is
  // refused, and may by then have inserted some.
  bool InsertAll(Entries entries);
  // The entry must be present.
  void Erase(Entry entry);
  void Clear();

  // Moves blocks down, until `left_bytes` have been used up.
  void Move(const RowMemory::Moves& moves, size_t& left_bytes);

  // A capture gets each entry that is here now, once: from ReadCapture, or in a
  // call of `preserve` just before its page changes.
  void BeginCapture(std::function<void(Entries)> preserve);
  // Appends some pages, from this tag on. Returns the tag to go on from, if
  // any. It may run beside the const methods.
  std::optional<uint32_t> ReadCapture(uint32_t tag,
                                      std::vector<Entry>& entries);
  void EndCapture() { preserve_ = nullptr; }

  size_t size() const { return size_; }
  size_t bytes() const { return bytes_; }

 private:
  // A page has `size` numbers of `width` bytes. Each is a tag's distance, and
  // then a position of `position_bits`.
  struct Page {
    uint64_t At(size_t index) const;

    Block block;
    uint16_t size = 0;
    uint8_t width = 0;
    uint8_t position_bits = 0;
    bool is_owed = false;  // The capture has yet to get this page.
  };
  struct Place {
    size_t page;
    size_t index;
  };

  size_t PageOf(uint32_t tag) const;
  uint32_t EndOf(size_t page) const;
  size_t GuessIn(size_t page, uint32_t tag) const;
  Place LowerBound(Entry entry) const;
  Entry EntryAt(Place place) const;
  void Decode(size_t page, std::vector<Entry>& entries) const;
  Page Encode(Entries entries, uint32_t first, uint32_t end) const;
  bool Rewrite(size_t page, size_t count, Entries entries);
  void BeforeChange(size_t page);

  std::vector<uint32_t> firsts_;  // Each page's least tag. The first is 0.
  std::vector<Page> pages_;
  size_t size_ = 0;
  size_t bytes_ = 0;
  RowMemory::Account& account_;
  std::function<void(Entries)> preserve_;
};

}  // namespace sherwood
