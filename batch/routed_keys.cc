#include "batch/routed_keys.h"

#include <algorithm>
#include <bit>

#include "base/random_id.h"
#include "core/slot_map.h"

namespace sherwood {

// No branch here depends on where a slot or a table ends.
bool RoutedKeys::FindStarts(uint32_t slots) {
  starts.assign(slots + 1, {});
  table_sizes.assign(widths.size(), 0);
  // The compiler cannot know that the loop's stores leave these alone.
  const std::span<const Key> own_keys = keys.span();
  const TableIndex* const own_tables = tables.data();
  const std::span<const uint32_t> own_widths = widths;
  size_t* const sizes = table_sizes.data();
  Start* const ends = starts.data() + 1;
  uint32_t last_rank = 0;
  for (size_t i = 0, value = 0; i < own_keys.size(); ++i) {
    const uint32_t slot = SlotOf(own_keys[i], slots);
    const TableIndex table = own_tables[i];
    const uint32_t rank = slot << 16 | table;
    if (table >= own_widths.size() || rank < last_rank) return false;
    last_rank = rank;
    ++sizes[table];
    value += own_widths[table];
    ends[slot] = {i + 1, value};
  }
  for (uint32_t slot = 0; slot < slots; ++slot) {
    if (starts[slot + 1].key == 0) starts[slot + 1] = starts[slot];
  }
  return true;
}

// The set holds one slot's keys at a time, so it stays in the cache.
bool RoutedKeys::HasDuplicates() const {
  static const uint64_t seed = RandomId();
  size_t most = 0;
  for (uint32_t slot = 0; slot < slots(); ++slot)
    most = std::max(most, KeysIn(slot));
  // It is sparse while that is cheap, since a collision is mispredicted.
  std::vector<uint32_t> ends(
      std::bit_ceil(std::max(std::min<size_t>(most * 32, 4096), most * 2 + 2)));
  const int shift = std::countl_zero(ends.size()) + 1;
  for (uint32_t slot = 0; slot < slots(); ++slot) {
    const size_t first = starts[slot].key;
    for (size_t i = first; i < starts[slot + 1].key; ++i) {
      size_t at = Mix64(keys[i] ^ seed * (2 * tables[i] + 1)) >> shift;
      // A bucket holds the index after a key's, so earlier slots' seem empty.
      for (; ends[at] > first; at = (at + 1) & (ends.size() - 1)) {
        const size_t other = ends[at] - 1;
        if (keys[other] == keys[i] && tables[other] == tables[i]) return true;
      }
      ends[at] = static_cast<uint32_t>(i + 1);
    }
  }
  return false;
}

}  // namespace sherwood
