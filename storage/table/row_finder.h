#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "storage/table/row_map.h"

namespace sherwood {

// A *flight* is the keys that go through a stage of a lookup together. More
// than this would ask for more cache lines than a core can have on their way.
inline constexpr size_t kFlightKeys = 6;

// One key's search, and what its owner has noted about it.
template <typename Note>
struct RowSearch {
  const RowMap* map;
  Key key;
  Row row;  // Its state is set only if all of the row is wanted.
  Note note;
  union {
    uint64_t hash;
    KeyMap::Home home;
  };
};

template <typename Note>
using RowSearches = std::span<const RowSearch<Note>* const>;

// The searches for a *flight* of keys, each in any map. A search is a chain of
// cache misses, so it goes in stages, and each stage starts loading what the
// next one reads.
template <Wanted kWanted, typename Note>
class RowFlight {
 public:
  using Search = RowSearch<Note>;

  void Add(const RowMap& map, Key key, const Note& note) {
    Prefetch(&map);
    Search& search = searches_[size_++];
    search.map = &map;
    search.key = key;
    search.note = note;
  }
  bool is_full() const { return size_ == kFlightKeys; }

  void Hash() {
    for (Search& search : searches()) {
      const KeyMap& keys = search.map->keys();
      search.hash = keys.HashOf(search.key);
      keys.PrefetchSegment(search.hash);
    }
  }

  void FindHomes() {
    for (Search& search : searches()) {
      KeyMap::Home& home = search.home;
      search.map->keys().FindHome(search.hash, home);
      PrefetchBytes(home.buckets.tags() + home.index, Buckets::kWindow);
    }
  }

  // Whether a key is there cannot be predicted, so no branch here asks. Later
  // stages go through a list of those that may be.
  void GuessBuckets() {
    Loads loads;
    size_t count = 0;
    for (Search& search : searches()) {
      const auto& [buckets, home] = search.home;
      const uint32_t distance = buckets.Guess(search.key, home);
      std::byte* const value = buckets.Value(home + distance);
      const bool is_guessed = distance != Buckets::kFar;
      const bool may_be_there = is_guessed | buckets.RunsFar(home);
      search.row.head = std::bit_cast<std::byte*>(
          std::bit_cast<uintptr_t>(value) & -uintptr_t{is_guessed});
      loads[count] = {
          value - sizeof(Key),
          sizeof(Key) +
              std::min<size_t>(search.map->layout().WantedBytes(kWanted),
                               buckets.value_bytes)};
      open_[count] = &search;
      count += may_be_there ? 1 : 0;
    }
    open_count_ = count;
    Start(loads, count);
  }

  void CheckBuckets() {
    std::array<const void*, kFlightKeys> chunks;
    size_t count = 0;
    for (Search* search : open()) {
      std::byte* value = search->row.head;
      if (value == nullptr || Buckets::KeyOf(value) != search->key)
          [[unlikely]] {
        value = search->row.head =
            search->home.buckets.Find(search->key, search->home.index);
        if (value == nullptr) continue;
      }
      if (search->map->layout().ReadsPacked(kWanted)) {
        chunks[count] = search->map->ChunkOf(value);
        open_[count++] = search;
      } else if (kWanted == Wanted::kAll) {
        search->row = search->map->RowAt(value);
      }
    }
    open_count_ = count;
    for (size_t i = 0; i < count; ++i) Prefetch(chunks[i]);
  }

  void FindPacked() {
    Loads loads;
    for (size_t i = 0; Search * search : open()) {
      const RowLayout layout = search->map->layout();
      const Row row = search->map->RowAt(search->row.head);
      loads[i++] = {
          layout.inline_bytes > 0 ? static_cast<void*>(row.state) : row.head,
          layout.WantedBytes(kWanted) - layout.inline_bytes};
      search->row = row;
    }
    Start(loads, std::exchange(open_count_, 0));
  }

  // Calls visit(hits, misses), and empties the flight.
  template <typename Visit>
  void Land(Visit& visit) {
    std::array<const Search*, kFlightKeys> hits, misses;
    size_t hit_count = 0, miss_count = 0;
    for (const Search& search : searches()) {
      hits[hit_count] = misses[miss_count] = &search;
      hit_count += search.row ? 1 : 0;
      miss_count += search.row ? 0 : 1;
    }
    if (std::exchange(size_, 0) > 0)
      visit(RowSearches<Note>(hits.data(), hit_count),
            RowSearches<Note>(misses.data(), miss_count));
  }

 private:
  struct Load {
    const void* data;
    size_t bytes;
  };
  using Loads = std::array<Load, kFlightKeys>;

  static void Start(const Loads& loads, size_t count) {
    for (size_t i = 0; i < count; ++i)
      PrefetchRow(loads[i].data, loads[i].bytes);
  }
  std::span<Search> searches() { return {searches_.data(), size_}; }
  std::span<Search*> open() { return {open_.data(), open_count_}; }

  size_t size_ = 0;
  size_t open_count_ = 0;
  std::array<Search*, kFlightKeys> open_;  // The unfinished searches.
  std::array<Search, kFlightKeys> searches_;
};

// Finds keys through one pipeline that rolls across tables and slots. While one
// flight's rows are used, later flights are at earlier stages, so all their
// misses overlap.
//
// It calls visit(hits, misses) with each flight in turn: the searches that have
// found a row, and the others. No key may be added to a map or erased until
// Finish has returned.
template <Wanted kWanted, typename Note, typename Visit>
class RowFinder {
 public:
  explicit RowFinder(Visit visit) : visit_(visit) {}

  void Add(const RowMap& map, Key key, const Note& note = {}) {
    At(0).Add(map, key, note);
    if (At(0).is_full()) Turn();
  }

  void Finish() {
    for (size_t stage = 0; stage < kStages; ++stage) Turn();
  }

 private:
  static constexpr size_t kStages = 7;

  RowFlight<kWanted, Note>& At(size_t stage) {
    return ring_[(turn_ - stage) % ring_.size()];
  }

  [[gnu::noinline]] void Turn() {
    At(1).Hash();
    At(2).FindHomes();
    At(3).GuessBuckets();
    At(4).CheckBuckets();
    At(5).FindPacked();
    At(kStages - 1).Land(visit_);
    ++turn_;
  }

  Visit visit_;
  size_t turn_ = 0;
  std::array<RowFlight<kWanted, Note>, std::bit_ceil(kStages)> ring_;
};

// Calls visit(key, row) for each of the keys that the map has, in order.
template <Wanted kWanted, typename Visit>
void FindRows(const RowMap& map, std::span<const Key> keys, Visit visit) {
  const auto visit_each = [&](RowSearches<bool> hits, RowSearches<bool>) {
    for (const RowSearch<bool>* hit : hits) visit(hit->key, hit->row);
  };
  RowFinder<kWanted, bool, decltype(visit_each)> finder(visit_each);
  for (const Key key : keys) finder.Add(map, key);
  finder.Finish();
}

}  // namespace sherwood
