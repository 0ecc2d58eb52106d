#pragma once

#include <bitset>
#include <cstdint>

#include "core/limits.h"
#include "core/slot_map.h"

namespace sherwood {

// The keys of some slots, in a form that does not depend on how many slots
// there are: each count is a power of two, so its slots are runs of the finest.
class KeyRange {
 public:
  KeyRange() = default;
  static KeyRange All() { return ~KeyRange(); }

  // Returns the keys of the slots for which has(slot) holds.
  template <typename Has>
  static KeyRange Of(uint32_t slots, Has has) {
    KeyRange range;
    for (uint32_t finest = 0; finest < kMaxSlots; ++finest)
      range.bits_[finest] = has(finest * slots / kMaxSlots);
    return range;
  }

  bool Has(Key key) const { return bits_[SlotOf(key, kMaxSlots)]; }
  bool empty() const { return bits_.none(); }
  // Returns the share of all keys that are in the range.
  double share() const {
    return static_cast<double>(bits_.count()) / kMaxSlots;
  }

  // Returns whether the range has any slot from `first` to `last`, of
  // kMaxSlots.
  bool HasAnyOf(uint32_t first, uint32_t last) const {
    while (first < last && !bits_[first]) ++first;
    return first <= last && bits_[first];
  }

  // Visits each slot that has some of these keys.
  template <typename Visit>
  void ForEachSlot(uint32_t slots, Visit visit) const {
    for (uint32_t finest = 0, next = 0; finest < kMaxSlots; ++finest) {
      const uint32_t slot = finest * slots / kMaxSlots;
      if (slot < next || !bits_[finest]) continue;
      visit(slot);
      next = slot + 1;
    }
  }

  KeyRange operator~() const { return KeyRange(~bits_); }
  KeyRange operator|(const KeyRange& other) const {
    return KeyRange(bits_ | other.bits_);
  }
  KeyRange operator&(const KeyRange& other) const {
    return KeyRange(bits_ & other.bits_);
  }

 private:
  explicit KeyRange(const std::bitset<kMaxSlots>& bits) : bits_(bits) {}

  std::bitset<kMaxSlots> bits_;
};

}  // namespace sherwood
