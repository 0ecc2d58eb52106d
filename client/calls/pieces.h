#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "batch/routed_keys.h"
#include "core/slot_map.h"

namespace sherwood::internal {

// The part of a call that goes to one server in one request.
struct Piece {
  // A run of the call's routed keys, and of their values.
  struct Run {
    size_t key_count() const { return end.key - first.key; }
    size_t value_count() const { return end.value - first.value; }

    RoutedKeys::Start first;
    RoutedKeys::Start end;
  };

  // These two add up its runs.
  size_t key_count() const;
  size_t value_count() const;

  uint32_t shard = 0;
  std::vector<uint32_t> slots;
  std::vector<Run> runs;  // They are in order.
};

// What a key takes in a request besides its values, at most.
inline constexpr size_t kBytesPerKey =
    sizeof(Key) + sizeof(TableIndex) + sizeof(uint32_t);

// Cuts a call into one piece for each server that has keys, or more where that
// would pass `piece_bytes`. Cuts fall between slots, which keeps a write atomic
// in each, unless one slot's keys alone pass `slot_bytes`. With `every_slot`,
// even slots with no keys are in a piece. If `unsent_widths` is given, each key
// also counts as its table's entry in values, although the request does not
// carry them.
std::vector<Piece> CutIntoPieces(const RoutedKeys& routed,
                                 const SlotMap& slot_map, size_t piece_bytes,
                                 size_t slot_bytes, bool every_slot = false,
                                 std::span<const uint32_t> unsent_widths = {});

// Returns the same keys, in a piece for each shard that now has some of its
// slots.
std::vector<Piece> Split(const Piece& piece, const RoutedKeys& routed,
                         const SlotMap& slot_map);

}  // namespace sherwood::internal
