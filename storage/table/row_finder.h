#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <span>

#include "storage/table/row_map.h"

namespace sherwood {

// The most rows that are found at once.
inline constexpr size_t kRowBatch = 128;

// Each is null if its key has none.
using FoundRows = std::span<std::byte* const>;

// Some keys to find in one map, and how much of each row will be read.
struct Search {
  const RowMap* map;
  std::span<const Key> keys;
  size_t wanted_bytes;
};

// Finds a batch of keys, which may be of many maps: a call over many tables has
// only a key or two for each. A lookup is a chain of cache misses, so the whole
// batch takes each step together, and the misses overlap.
class RowFinder {
 public:
  // Calls visit(part, first, rows) with the rows of search_of(part).keys[first]
  // and on, in order. It may change that part's map, if no other part has it.
  template <typename Part, typename SearchOf, typename Visit>
  static void ForBatches(std::span<const Part> parts, SearchOf search_of,
                         Visit visit) {
    struct Run {
      const Part* part;
      size_t first;
      size_t count;
    };
    RowFinder finder;
    std::array<Run, kRowBatch> runs;
    size_t run_count = 0;
    const auto flush = [&] {
      std::byte* const* rows = finder.Find();
      for (const auto& [part, first, count] :
           std::span(runs).first(run_count)) {
        visit(*part, first, FoundRows(rows, count));
        rows += count;
      }
      run_count = 0;
    };
    for (const Part& part : parts) {
      const Search search = search_of(part);
      for (size_t first = 0; first < search.keys.size();) {
        const size_t count = finder.Add(search, first);
        runs[run_count++] = {&part, first, count};
        first += count;
        if (finder.count_ == kRowBatch) flush();
      }
    }
    if (run_count > 0) flush();
  }

  // The same for one map, with visit(first, rows).
  template <typename Visit>
  static void ForBatches(const Search& search, Visit visit) {
    ForBatches(std::span(&search, 1), std::identity(),
               [&](const Search&, size_t first, FoundRows rows) {
                 visit(first, rows);
               });
  }

 private:
  struct Lookup {
    const RowMap* map;
    Key key;
    uint64_t hash;
    KeyMap::Home home;
    uint32_t wanted_bytes;
  };

  // Returns how many of the keys from `first` on there was room for.
  size_t Add(const Search& search, size_t first) {
    Prefetch(search.map);
    const size_t count =
        std::min(search.keys.size() - first, kRowBatch - count_);
    for (const Key key : search.keys.subspan(first, count)) {
      Lookup& lookup = lookups_[count_++];
      lookup.map = search.map;
      lookup.key = key;
      lookup.wanted_bytes = static_cast<uint32_t>(search.wanted_bytes);
    }
    return count;
  }

  // Empties the batch, and returns its rows.
  std::byte* const* Find();

  std::array<Lookup, kRowBatch> lookups_;
  std::array<std::byte*, kRowBatch> rows_;
  size_t count_ = 0;
};

}  // namespace sherwood
