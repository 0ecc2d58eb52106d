// Which slot a key is in, and which shard has that slot.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/mix.h"
#include "sherwood/key.h"

namespace sherwood {

constexpr uint32_t SlotOf(Key key, uint32_t slots) {
  return ScaleHash(Mix64(key), slots);
}

// One version of the assignment of slots to shards. Servers and clients route
// by this alone, and do not care who made it.
struct SlotMap {
  // Returns a fixed cluster's map, in which each shard has an equal run of
  // slots.
  static SlotMap Fixed(uint32_t slots, uint32_t shards) {
    SlotMap map = {.epoch = uint64_t{shards} << 32 | slots, .shards = shards};
    for (uint32_t slot = 0; slot < slots; ++slot)
      map.owners.push_back(slot * shards / slots);
    return map;
  }

  // Returns the map that a server of an elastic cluster has until it has heard
  // of a real one.
  static SlotMap Unassigned(uint32_t slots) {
    return {.owners = std::vector<uint32_t>(slots)};
  }

  uint32_t slots() const { return static_cast<uint32_t>(owners.size()); }
  bool operator==(const SlotMap&) const = default;

  uint64_t epoch = 0;
  uint32_t shards = 0;
  std::vector<uint32_t> owners;        // The shard of each slot.
  std::vector<std::string> addresses;  // Of each shard, in an elastic cluster.
};

// A point in a slot's stream of mutations. A client keeps the last that was
// acknowledged to it, and a slot that does not have it has lost writes.
struct Mark {
  uint64_t epoch = 0;  // Random for each life of the slot; 0 for no mark.
  uint64_t position = 0;
  bool operator==(const Mark&) const = default;
};

struct SlotMark {
  uint32_t slot;
  Mark mark;
  bool operator==(const SlotMark&) const = default;
};

}  // namespace sherwood
