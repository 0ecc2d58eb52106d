#include "client/calls/pieces.h"

#include <algorithm>
#include <utility>

namespace sherwood::internal {
namespace {

// Gives a piece all the keys in its slots.
void AddSegments(std::span<const TableLoad> tables,
                 std::span<const std::pair<uint32_t, uint32_t>> slot_ranges,
                 Piece& piece) {
  for (uint32_t table = 0; table < tables.size(); ++table) {
    const std::vector<uint32_t>& starts = tables[table].routed->slot_starts;
    for (const auto& [first, end] : slot_ranges) {
      if (starts[first] < starts[end])
        piece.segments.push_back({table, starts[first], starts[end]});
    }
  }
}

void CutSlot(std::span<const TableLoad> tables, uint32_t shard, uint32_t slot,
             size_t piece_bytes, std::vector<Piece>& pieces) {
  for (uint32_t table = 0; table < tables.size(); ++table) {
    const auto step = static_cast<uint32_t>(
        std::max<size_t>(piece_bytes / tables[table].bytes_per_key, 1));
    const std::vector<uint32_t>& starts = tables[table].routed->slot_starts;
    for (uint32_t begin = starts[slot]; begin < starts[slot + 1];
         begin += step) {
      pieces.push_back(
          {shard,
           {slot},
           {{table, begin, std::min(begin + step, starts[slot + 1])}}});
    }
  }
}

}  // namespace

std::vector<Piece> CutIntoPieces(std::span<const TableLoad> tables,
                                 const SlotMap& slot_map, size_t piece_bytes,
                                 size_t slot_bytes, bool every_slot) {
  std::vector<size_t> bytes(slot_map.slots());
  for (const auto& [routed, bytes_per_key] : tables) {
    for (size_t slot = 0; slot < bytes.size(); ++slot) {
      bytes[slot] +=
          (routed->slot_starts[slot + 1] - routed->slot_starts[slot]) *
          bytes_per_key;
    }
  }

  struct Draft {
    std::vector<uint32_t> slots;
    std::vector<std::pair<uint32_t, uint32_t>> ranges;
    size_t bytes = 0;
  };
  std::vector<Draft> drafts(slot_map.shards);
  std::vector<Piece> pieces;
  const auto finish = [&](uint32_t shard) {
    Draft draft = std::exchange(drafts[shard], {});
    if (!draft.slots.empty())
      AddSegments(tables, draft.ranges,
                  pieces.emplace_back(Piece{shard, std::move(draft.slots)}));
  };
  for (uint32_t slot = 0; slot < bytes.size(); ++slot) {
    const uint32_t shard = slot_map.owners[slot];
    if (bytes[slot] > slot_bytes) {
      CutSlot(tables, shard, slot, piece_bytes, pieces);
      continue;
    }
    Draft& draft = drafts[shard];
    if (draft.bytes + bytes[slot] > piece_bytes) finish(shard);
    if (draft.ranges.empty() || draft.ranges.back().second != slot)
      draft.ranges.emplace_back(slot, slot);
    ++draft.ranges.back().second;
    if (bytes[slot] > 0 || every_slot) draft.slots.push_back(slot);
    draft.bytes += bytes[slot];
  }
  for (uint32_t shard = 0; shard < slot_map.shards; ++shard) finish(shard);
  return pieces;
}

std::vector<Piece> Split(const Piece& piece, std::span<const TableLoad> tables,
                         const SlotMap& slot_map) {
  std::vector<Piece> pieces;
  const auto piece_for = [&](uint32_t slot) -> Piece& {
    const auto found =
        std::ranges::find(pieces, slot_map.owners[slot], &Piece::shard);
    return found != pieces.end()
               ? *found
               : pieces.emplace_back(Piece{slot_map.owners[slot]});
  };
  for (const uint32_t slot : piece.slots) piece_for(slot).slots.push_back(slot);
  for (const auto& [table, begin, end] : piece.segments) {
    const std::vector<uint32_t>& starts = tables[table].routed->slot_starts;
    for (uint32_t first = begin, last = 0; first < end; first = last) {
      const auto next = std::ranges::upper_bound(starts, first);
      last = std::min(end, *next);
      piece_for(static_cast<uint32_t>(next - starts.begin() - 1))
          .segments.push_back({table, first, last});
    }
  }
  return pieces;
}

}  // namespace sherwood::internal
