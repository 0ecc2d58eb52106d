#include "storage/cold/cold_index.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <utility>

#include "base/prefetch.h"

namespace sherwood {
namespace {

constexpr size_t kMostPageEntries = 256;
// Two neighbouring pages merge once they have no more entries than this.
constexpr size_t kLeastPageEntries = 96;
constexpr uint16_t kPageOverheadBytes = 56;  // A page's share of the heap.

// Each number is loaded as eight bytes.
size_t PageBytesFor(size_t entries, size_t width) {
  return entries * width + sizeof(uint64_t) - width;
}

// Returns the first index that is not `before`. Tags are spread evenly, so a
// search that starts at a guess stays within a cache line or two.
template <typename Before>
size_t SearchFrom(size_t guess, size_t size, Before before) {
  size_t low = guess, high = guess;
  for (size_t step = 1; low > 0 && !before(low - 1); step *= 2) {
    high = low - 1;
    low -= std::min(low, step);
  }
  for (size_t step = 1; high < size && before(high); step *= 2) {
    low = high + 1;
    high = std::min(size, high + step);
  }
  while (low < high) {
    const size_t middle = (low + high) / 2;
    before(middle) ? low = middle + 1 : high = middle;
  }
  return low;
}

}  // namespace

uint64_t ColdIndex::Page::At(size_t index) const {
  uint64_t number = 0;
  std::memcpy(&number, block.get() + index * width, sizeof(number));
  return number & UINT64_MAX >> (64 - 8 * width);
}

void ColdIndex::PrefetchPage(uint32_t tag) const {
  const size_t guess = tag * pages_.size() >> kTagBits;
  Prefetch(firsts_.data(), guess * sizeof(uint32_t));
  Prefetch(pages_.data(), guess * sizeof(Page));
}

void ColdIndex::PrefetchEntries(uint32_t tag) const {
  if (pages_.empty()) return;
  const size_t page = PageOf(tag);
  const size_t at = GuessIn(page, tag) * pages_[page].width;
  PrefetchBytes(pages_[page].block.get() + at - std::min(at, kCacheLineBytes),
                2 * kCacheLineBytes);
}

void ColdIndex::VisitFrom(uint32_t tag,
                          absl::FunctionRef<bool(Entry)> visit) const {
  if (pages_.empty()) return;
  for (Place place = LowerBound(Entry{tag} << 32); place.page < pages_.size();
       place = {place.page + 1, 0}) {
    for (; place.index < pages_[place.page].size; ++place.index) {
      if (!visit(EntryAt(place))) return;
    }
  }
}

bool ColdIndex::Has(Entry entry) const {
  if (pages_.empty()) return false;
  const Place place = LowerBound(entry);
  return place.index < pages_[place.page].size && EntryAt(place) == entry;
}

bool ColdIndex::Insert(Entry entry) {
  if (pages_.empty()) return InsertAll({&entry, 1});
  const auto [number, index] = LowerBound(entry);
  Page& page = pages_[number];
  if (page.size >= kMostPageEntries ||
      uint64_t{PositionOf(entry)} >> page.position_bits != 0 ||
      PageBytesFor(page.size + 1, page.width) > SizeOf(page.block))
    return InsertAll({&entry, 1});
  BeforeChange(number);
  std::byte* const at = page.block.get() + index * page.width;
  std::memmove(at + page.width, at, (page.size - index) * page.width);
  const uint64_t packed = uint64_t{TagOf(entry) - firsts_[number]}
                              << page.position_bits |
                          PositionOf(entry);
  std::memcpy(at, &packed, page.width);
  ++page.size;
  ++size_;
  return true;
}

bool ColdIndex::InsertAll(Entries entries) {
  if (pages_.empty()) return entries.empty() || Rewrite(0, 0, entries);
  std::vector<Entry> old, merged;
  while (!entries.empty()) {
    const size_t page = PageOf(TagOf(entries[0]));
    const auto end =
        std::ranges::lower_bound(entries, Entry{EndOf(page)} << 32);
    old.clear();
    merged.clear();
    Decode(page, old);
    std::merge(old.begin(), old.end(), entries.begin(), end,
               std::back_inserter(merged));
    if (std::ranges::adjacent_find(merged) != merged.end() ||
        !Rewrite(page, 1, merged))
      return false;
    entries = {end, entries.end()};
  }
  return true;
}

void ColdIndex::Erase(Entry entry) {
  if (size_ == 1) return Clear();
  const auto [number, index] = LowerBound(entry);
  BeforeChange(number);
  Page& page = pages_[number];
  std::byte* const at = page.block.get() + index * page.width;
  std::memmove(at, at + page.width, (--page.size - index) * page.width);
  --size_;

  const size_t left = number > 0 ? number - 1 : 0;
  const bool merges =
      page.size <= kLeastPageEntries && pages_.size() > 1 &&
      size_t{pages_[left].size} + pages_[left + 1].size <= kLeastPageEntries;
  // The margin keeps a page from growing and shrinking by turns.
  const bool shrinks =
      SizeOf(page.block) > kLeastBlockBytes &&
      PageBytesFor(page.size + 12, page.width) <= SizeBelow(SizeOf(page.block));
  if (!merges && !shrinks) return;
  std::vector<Entry> entries;
  Decode(merges ? left : number, entries);
  if (merges) Decode(left + 1, entries);
  // If this fails, the page merely stays larger than it need be.
  Rewrite(merges ? left : number, merges ? 2 : 1, entries);
}

void ColdIndex::Clear() {
  for (size_t page = 0; page < pages_.size(); ++page) BeforeChange(page);
  firsts_ = std::vector<uint32_t>();
  pages_ = std::vector<Page>();
  size_ = bytes_ = 0;
}

void ColdIndex::Move(const RowMemory::Moves& moves, size_t& left_bytes) {
  for (Page& page : pages_) {
    if (left_bytes == 0 || !moves.Has(page.block)) continue;
    Block lower = account_.AllocateLower(page.block, moves);
    if (lower == nullptr) continue;
    std::memcpy(lower.get(), page.block.get(), SizeOf(lower));
    left_bytes -= std::min(left_bytes, SizeOf(lower));
    page.block = std::move(lower);
  }
}

void ColdIndex::BeginCapture(std::function<void(Entries)> preserve) {
  preserve_ = std::move(preserve);
  for (Page& page : pages_) page.is_owed = true;
}

std::optional<uint32_t> ColdIndex::ReadCapture(uint32_t tag,
                                               std::vector<Entry>& entries) {
  constexpr size_t kPagesInAStep = 128;
  if (pages_.empty()) return std::nullopt;
  const size_t first = PageOf(tag);
  const size_t end = std::min(first + kPagesInAStep, pages_.size());
  for (size_t page = first; page < end; ++page) {
    if (std::exchange(pages_[page].is_owed, false)) Decode(page, entries);
  }
  return end < pages_.size() ? std::optional(firsts_[end]) : std::nullopt;
}

size_t ColdIndex::PageOf(uint32_t tag) const {
  return SearchFrom(tag * firsts_.size() >> kTagBits, firsts_.size(),
                    [&](size_t page) { return firsts_[page] <= tag; }) -
         1;
}

uint32_t ColdIndex::EndOf(size_t page) const {
  return page + 1 < firsts_.size() ? firsts_[page + 1] : 1U << kTagBits;
}

size_t ColdIndex::GuessIn(size_t page, uint32_t tag) const {
  return uint64_t{tag - firsts_[page]} * pages_[page].size /
         (EndOf(page) - firsts_[page]);
}

// The result's index may be one past the page's last entry.
ColdIndex::Place ColdIndex::LowerBound(Entry entry) const {
  const size_t number = PageOf(TagOf(entry));
  const Page& page = pages_[number];
  // A position that is too long for the page comes after all of its tag.
  const uint64_t wanted =
      (uint64_t{TagOf(entry) - firsts_[number]} << page.position_bits) +
      std::min<uint64_t>(PositionOf(entry), uint64_t{1} << page.position_bits);
  if (page.size == 0) return {number, 0};
  // A second guess starts from how far off the first was.
  auto guess = static_cast<int64_t>(GuessIn(number, TagOf(entry)));
  const int64_t off =
      static_cast<int64_t>(wanted >> page.position_bits) -
      static_cast<int64_t>(page.At(guess) >> page.position_bits);
  guess += off * page.size / (EndOf(number) - firsts_[number]);
  return {number,
          SearchFrom(std::clamp<int64_t>(guess, 0, page.size), page.size,
                     [&](size_t index) { return page.At(index) < wanted; })};
}

ColdIndex::Entry ColdIndex::EntryAt(Place place) const {
  const Page& page = pages_[place.page];
  const uint64_t packed = page.At(place.index);
  return (firsts_[place.page] + (packed >> page.position_bits)) << 32 |
         (packed & ~(UINT64_MAX << page.position_bits));
}

void ColdIndex::Decode(size_t page, std::vector<Entry>& entries) const {
  for (size_t index = 0; index < pages_[page].size; ++index)
    entries.push_back(EntryAt({page, index}));
}

// The page is for the tags from `first` until `end`. It has no block if there
// is no memory.
ColdIndex::Page ColdIndex::Encode(Entries entries, uint32_t first,
                                  uint32_t end) const {
  uint32_t positions = 1;
  for (const Entry entry : entries) positions |= PositionOf(entry);
  const size_t tag_bits = std::bit_width(end - first - 1);
  const size_t width = (tag_bits + std::bit_width(positions) + 7) / 8;
  const size_t position_bits = std::min<size_t>(8 * width - tag_bits, 32);

  size_t bytes = kLeastBlockBytes;
  while (bytes < PageBytesFor(entries.size(), width)) bytes = SizeAbove(bytes);
  if (bytes > kMostBlockBytes || entries.size() > UINT16_MAX) return {};
  std::vector<Block> blocks =
      account_.Allocate({1, bytes, kPageOverheadBytes}, SIZE_MAX);
  if (blocks.empty()) return {};
  for (std::byte* at = blocks[0].get(); const Entry entry : entries) {
    const uint64_t packed =
        uint64_t{TagOf(entry) - first} << position_bits | PositionOf(entry);
    std::memcpy(at, &packed, sizeof(packed));
    at += width;
  }
  return {std::move(blocks[0]), static_cast<uint16_t>(entries.size()),
          static_cast<uint8_t>(width), static_cast<uint8_t>(position_bits)};
}

// Replaces `count` pages with as many as the entries need. Equal tags stay in
// one page.
bool ColdIndex::Rewrite(size_t page, size_t count, Entries entries) {
  const size_t size = entries.size();
  const uint32_t end = count > 0 ? EndOf(page + count - 1) : 1U << kTagBits;
  std::vector<uint32_t> firsts = {count > 0 ? firsts_[page] : 0};
  std::vector<Page> pages;
  do {
    const size_t parts =
        (entries.size() + kMostPageEntries - 1) / kMostPageEntries;
    size_t taken = entries.size() / std::max<size_t>(parts, 1);
    while (taken < entries.size() &&
           TagOf(entries[taken]) == TagOf(entries[taken - 1]))
      ++taken;
    const uint32_t next = taken < entries.size() ? TagOf(entries[taken]) : end;
    pages.push_back(Encode(entries.first(taken), firsts.back(), next));
    if (pages.back().block == nullptr) return false;
    entries = entries.subspan(taken);
    if (!entries.empty()) firsts.push_back(next);
  } while (!entries.empty());

  for (size_t old = page; old < page + count; ++old) {
    BeforeChange(old);
    size_ -= pages_[old].size;
    bytes_ -= SizeOf(pages_[old].block) + kPageOverheadBytes;
  }
  size_ += size;
  for (const Page& added : pages)
    bytes_ += SizeOf(added.block) + kPageOverheadBytes;
  const auto splice = [&](auto& all, auto& added) {
    const auto at = all.begin() + static_cast<ptrdiff_t>(page);
    if (added.size() == count) return void(std::ranges::move(added, at));
    all.insert(all.erase(at, at + static_cast<ptrdiff_t>(count)),
               std::move_iterator(added.begin()),
               std::move_iterator(added.end()));
  };
  splice(firsts_, firsts);
  splice(pages_, pages);
  return true;
}

void ColdIndex::BeforeChange(size_t page) {
  if (!std::exchange(pages_[page].is_owed, false) || !preserve_) return;
  std::vector<Entry> entries;
  Decode(page, entries);
  preserve_(entries);
}

}  // namespace sherwood
