#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "batch/routed_keys.h"

namespace sherwood {

// One table's keys as a caller has them: in any order, and with repeats.
struct TableKeys {
  std::span<const Key> keys;
  uint32_t width;
};

// Routes a call's keys, and remembers where each went. A pull reads its rows
// through a plan, and a push of the same keys sums its gradients through it.
class KeyPlan {
 public:
  // Where a distinct key is among the routed keys, and where its values start.
  struct Place {
    size_t index;
    size_t value;
  };

  // The places of one table's keys, in the caller's order.
  class Places {
   public:
    const Place& operator[](size_t position) const {
      return places_[numbers_[position]];
    }
    Places From(size_t position) const {
      return {numbers_ + position, places_};
    }

   private:
    friend KeyPlan;
    Places(const uint32_t* numbers, const Place* places)
        : numbers_(numbers), places_(places) {}

    const uint32_t* numbers_;
    const Place* places_;
  };

  // There are at most kMaxTables tables, each with at most kMaxCallKeys keys.
  KeyPlan(std::span<const TableKeys> tables, uint32_t slots);

  // Returns whether the plan was made from just these keys and widths.
  bool Matches(std::span<const TableKeys> tables) const;

  Places Of(size_t table) const {
    return {numbers_.data() + firsts_[table].position,
            &places_[firsts_[table].distinct]};
  }
  // Returns the places of a table's distinct keys.
  std::span<const Place> DistinctOf(size_t table) const {
    return places_.span().subspan(firsts_[table].distinct + 1,
                                  routed_->table_sizes[table]);
  }
  // Returns how many keys the caller gave for a table, counting repeats.
  size_t KeyCountOf(size_t table) const {
    return firsts_[table + 1].position - firsts_[table].position;
  }
  const std::shared_ptr<const RoutedKeys>& routed() const { return routed_; }
  bool has_duplicates() const { return routed_->keys.size() < numbers_.size(); }
  // Returns about how much memory the plan holds.
  size_t bytes() const {
    return numbers_.size() * (sizeof(uint32_t) + 2 * sizeof(Key) +
                              sizeof(Place) + sizeof(TableIndex));
  }

 private:
  // Where a table starts in `numbers_`, and in `distinct_` and `places_`.
  struct First {
    size_t position = 0;
    size_t distinct = 0;
  };

  void RemoveDuplicates(std::span<const TableKeys> tables);
  void Route(std::span<const TableKeys> tables, uint32_t slots);

  std::vector<First> firsts_;  // One for each table, and one for the end.
  // A table numbers its distinct keys from 1, in order of first occurrence.
  PooledArray<uint32_t> numbers_;
  // These two are indexed by a key's number.
  PooledArray<Key> distinct_;
  PooledArray<Place> places_;
  std::shared_ptr<const RoutedKeys> routed_;
};

}  // namespace sherwood
