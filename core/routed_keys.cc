#include "core/routed_keys.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/random_id.h"
#include "core/slot_map.h"

namespace sherwood {
namespace {

// A set of keys that live in someone else's array, which holds their indices.
class IndexSet {
 public:
  // Sparse while that is cheap, since a collision is a mispredicted branch.
  static size_t BucketsFor(size_t keys) {
    return std::bit_ceil(
        std::max(std::min<size_t>(keys * 16, 4096), keys * 2 + 2));
  }

  // `buckets` must be zeros.
  IndexSet(const Key* keys, std::span<uint32_t> buckets)
      : keys_(keys),
        buckets_(buckets),
        shift_(std::countl_zero(buckets.size()) + 1) {}

  // Forgets all indices below `index`, at no cost.
  void ForgetBelow(uint32_t index) { forgotten_ = index; }

  // Returns the index that `key` has, which is `next` if it is new.
  uint32_t Add(Key key, uint32_t next) {
    for (size_t at = Mix64(key ^ seed_) >> shift_;;
         at = (at + 1) & (buckets_.size() - 1)) {
      const uint32_t index_plus_one = buckets_[at];
      if (index_plus_one <= forgotten_) {
        buckets_[at] = next + 1;
        return next;
      }
      if (keys_[index_plus_one - 1] == key) return index_plus_one - 1;
    }
  }

 private:
  static uint64_t ProcessSeed() {
    static const uint64_t seed = RandomId();
    return seed;
  }

  const uint64_t seed_ = ProcessSeed();
  const Key* keys_;
  std::span<uint32_t> buckets_;
  int shift_;
  uint32_t forgotten_ = 0;
};

}  // namespace

// Sorts by slot first, so that the set need only hold one slot's keys, and
// stays in the cache however large the batch is.
RoutedKeys::RoutedKeys(std::span<const Key> batch, uint32_t slots)
    : keys(batch.size()),
      slot_starts(slots + 1),
      index_of(batch.size()),
      first_position(batch.size()) {
  std::vector<uint32_t> ends(slots + 1);
  for (size_t position = 0; position < batch.size(); ++position) {
    const uint32_t slot = SlotOf(batch[position], slots);
    index_of[position] = slot;
    ++ends[slot + 1];
  }
  const PooledArray<uint32_t> buckets(
      IndexSet::BucketsFor(std::ranges::max(ends)));
  std::ranges::fill(buckets, 0);
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (uint32_t position = 0; position < batch.size(); ++position) {
    const uint32_t to = ends[index_of[position]]++;
    keys[to] = batch[position];
    first_position[to] = position;
  }

  // Unique keys move down over the duplicates.
  IndexSet seen(keys.data(), buckets.span());
  uint32_t count = 0;
  for (uint32_t slot = 0, from = 0; slot < slots; ++slot) {
    seen.ForgetBelow(count);
    for (const uint32_t end = ends[slot]; from < end; ++from) {
      const Key key = keys[from];
      const uint32_t position = first_position[from];
      const uint32_t index = seen.Add(key, count);
      index_of[position] = index;
      keys[count] = key;
      first_position[count] = position;
      count += index == count ? 1 : 0;
    }
    slot_starts[slot + 1] = count;
  }
  keys.Shorten(count);
  first_position.Shorten(count);
}

bool HasDuplicates(std::span<const Key> keys, std::vector<uint32_t>& scratch) {
  scratch.assign(IndexSet::BucketsFor(keys.size()), 0);
  IndexSet seen(keys.data(), scratch);
  for (uint32_t index = 0; index < keys.size(); ++index) {
    if (seen.Add(keys[index], index) != index) return true;
  }
  return false;
}

}  // namespace sherwood
