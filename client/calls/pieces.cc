#include "client/calls/pieces.h"

#include <algorithm>
#include <utility>

namespace sherwood::internal {
namespace {

size_t BytesIn(const Piece::Run& run) {
  return run.key_count() * kBytesPerKey + run.value_count() * sizeof(float);
}

Piece::Run RunOf(const RoutedKeys& routed, uint32_t slot) {
  return {routed.starts[slot], routed.starts[slot + 1]};
}

void AddSlot(const RoutedKeys& routed, uint32_t slot, Piece& piece) {
  piece.slots.push_back(slot);
  const Piece::Run run = RunOf(routed, slot);
  if (!piece.runs.empty() && piece.runs.back().end.key == run.first.key) {
    piece.runs.back().end = run.end;
  } else if (run.key_count() > 0) {
    piece.runs.push_back(run);
  }
}

void CutSlot(const RoutedKeys& routed, uint32_t shard, uint32_t slot,
             size_t piece_bytes, std::vector<Piece>& pieces) {
  const size_t end = routed.starts[slot + 1].key;
  const auto longer = [&](Piece::Run run) -> Piece::Run {
    const auto [key, value] = run.end;
    return {run.first, {key + 1, value + routed.widths[routed.tables[key]]}};
  };
  for (RoutedKeys::Start first = routed.starts[slot]; first.key < end;) {
    Piece::Run run = longer({first, first});
    while (run.end.key < end && BytesIn(longer(run)) <= piece_bytes)
      run = longer(run);
    pieces.push_back({shard, {slot}, {run}});
    first = run.end;
  }
}

}  // namespace

size_t Piece::key_count() const {
  size_t count = 0;
  for (const Run& run : runs) count += run.key_count();
  return count;
}

size_t Piece::value_count() const {
  size_t count = 0;
  for (const Run& run : runs) count += run.value_count();
  return count;
}

std::vector<Piece> CutIntoPieces(const RoutedKeys& routed,
                                 const SlotMap& slot_map, size_t piece_bytes,
                                 size_t slot_bytes, bool every_slot) {
  struct Draft {
    Piece piece;
    size_t bytes = 0;
  };
  std::vector<Draft> drafts(slot_map.shards);
  std::vector<Piece> pieces;
  const auto finish = [&](uint32_t shard) {
    Piece piece = std::exchange(drafts[shard], {}).piece;
    piece.shard = shard;
    if (!piece.slots.empty()) pieces.push_back(std::move(piece));
  };
  for (uint32_t slot = 0; slot < routed.slots(); ++slot) {
    const uint32_t shard = slot_map.owners[slot];
    const size_t bytes = BytesIn(RunOf(routed, slot));
    if (bytes > slot_bytes) {
      CutSlot(routed, shard, slot, piece_bytes, pieces);
    } else if (bytes > 0 || every_slot) {
      Draft& draft = drafts[shard];
      if (draft.bytes + bytes > piece_bytes) finish(shard);
      AddSlot(routed, slot, draft.piece);
      draft.bytes += bytes;
    }
  }
  for (uint32_t shard = 0; shard < slot_map.shards; ++shard) finish(shard);
  return pieces;
}

std::vector<Piece> Split(const Piece& piece, const RoutedKeys& routed,
                         const SlotMap& slot_map) {
  // A piece of one slot may have only some of its keys.
  if (piece.slots.size() == 1)
    return {{slot_map.owners[piece.slots[0]], piece.slots, piece.runs}};
  std::vector<Piece> pieces;
  for (const uint32_t slot : piece.slots) {
    const uint32_t shard = slot_map.owners[slot];
    const auto found = std::ranges::find(pieces, shard, &Piece::shard);
    AddSlot(routed, slot,
            found != pieces.end() ? *found : pieces.emplace_back(Piece{shard}));
  }
  return pieces;
}

}  // namespace sherwood::internal
