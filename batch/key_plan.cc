#include "batch/key_plan.h"

#include <algorithm>

#include "batch/numbering.h"
#include "core/slot_map.h"

namespace sherwood {

KeyPlan::KeyPlan(std::span<const TableKeys> tables, uint32_t slots) {
  RemoveDuplicates(tables);
  Route(tables, slots);
}

void KeyPlan::RemoveDuplicates(std::span<const TableKeys> tables) {
  size_t total = 0, most = 0;
  for (const TableKeys& table : tables) {
    total += table.keys.size();
    most = std::max(most, table.keys.size());
  }
  numbers_ = PooledArray<uint32_t>(total);
  distinct_ = PooledArray<Key>(total + tables.size());
  const PooledArray<uint32_t> buckets(Numbering::BucketsFor(most));
  firsts_.reserve(tables.size() + 1);
  firsts_.emplace_back();
  for (const auto& [keys, width] : tables) {
    const auto [position, distinct] = firsts_.back();
    Numbering numbering(keys.size(), buckets.span(), &distinct_[distinct]);
    numbering.Add(keys, &numbers_[position]);
    firsts_.push_back(
        {position + keys.size(), distinct + 1 + numbering.count()});
  }
}

// This is a counting sort. Between its passes, a key's Place::index holds the
// key's slot.
void KeyPlan::Route(std::span<const TableKeys> tables, uint32_t slots) {
  places_ = PooledArray<Place>(firsts_.back().distinct);
  RoutedKeys routed = {.starts = std::vector<RoutedKeys::Start>(slots + 1)};
  std::vector<RoutedKeys::Start>& starts = routed.starts;
  for (size_t table = 0; table < tables.size(); ++table) {
    const size_t first = firsts_[table].distinct + 1;
    const size_t end = firsts_[table + 1].distinct;
    const uint32_t width = tables[table].width;
    routed.widths.push_back(width);
    routed.table_sizes.push_back(end - first);
    for (size_t i = first; i < end; ++i) {
      const uint32_t slot = SlotOf(distinct_[i], slots);
      places_[i].index = slot;
      ++starts[slot + 1].key;
      starts[slot + 1].value += width;
    }
  }
  for (uint32_t slot = 0; slot < slots; ++slot) {
    starts[slot + 1].key += starts[slot].key;
    starts[slot + 1].value += starts[slot].value;
  }

  routed.keys = PooledArray<Key>(starts.back().key);
  routed.tables = PooledArray<TableIndex>(starts.back().key);
  std::vector<RoutedKeys::Start> next = starts;
  for (size_t table = 0; table < tables.size(); ++table) {
    const size_t end = firsts_[table + 1].distinct;
    const uint32_t width = tables[table].width;
    for (size_t i = firsts_[table].distinct + 1; i < end; ++i) {
      RoutedKeys::Start& own = next[places_[i].index];
      const auto [index, value] = own;
      own = {index + 1, value + width};
      places_[i] = {index, value};
      routed.keys[index] = distinct_[i];
      routed.tables[index] = static_cast<TableIndex>(table);
    }
  }
  routed_ = std::make_shared<const RoutedKeys>(std::move(routed));
}

bool KeyPlan::Matches(std::span<const TableKeys> tables) const {
  if (tables.size() + 1 != firsts_.size()) return false;
  for (size_t table = 0; table < tables.size(); ++table) {
    const auto& [keys, width] = tables[table];
    const auto [position, first] = firsts_[table];
    if (width != routed_->widths[table] || keys.size() != KeyCountOf(table))
      return false;
    const Key* distinct = &distinct_[first];
    const uint32_t* numbers = &numbers_[position];
    for (size_t i = 0; i < keys.size(); ++i) {
      if (distinct[numbers[i]] != keys[i]) return false;
    }
  }
  return true;
}

}  // namespace sherwood
