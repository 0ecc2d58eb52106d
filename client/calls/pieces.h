#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/routed_keys.h"
#include "core/slot_map.h"

namespace sherwood::internal {

// The part of a call that goes to one server in one request.
struct Piece {
  // Indices [begin, end) of one table's routed keys.
  struct Segment {
    uint32_t table;
    uint32_t begin;
    uint32_t end;
    size_t size() const { return end - begin; }
  };

  uint32_t shard = 0;
  std::vector<uint32_t> slots;
  std::vector<Segment> segments;  // In order of table.
};

struct TableLoad {
  const RoutedKeys* routed;
  size_t bytes_per_key;
};

// Cuts a call into one piece for each server that has keys, or more where that
// would pass `piece_bytes`. Cuts fall between slots, which keeps a write atomic
// in each, unless one slot's keys alone pass `slot_bytes`. With `every_slot`,
// even those with no keys are in a piece.
std::vector<Piece> CutIntoPieces(std::span<const TableLoad> tables,
                                 const SlotMap& slot_map, size_t piece_bytes,
                                 size_t slot_bytes, bool every_slot = false);

// The same keys, in a piece for each shard that now has some of its slots.
std::vector<Piece> Split(const Piece& piece, std::span<const TableLoad> tables,
                         const SlotMap& slot_map);

}  // namespace sherwood::internal
