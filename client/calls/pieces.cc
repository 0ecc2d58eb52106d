#include "client/calls/pieces.h"

#include <algorithm>
#include <utility>

namespace sherwood::internal {
namespace {

size_t BytesIn(const RoutedKeys& routed, const Piece::Run& run,
               std::span<const uint32_t> unsent_widths) {
  size_t values = run.value_count();
  if (!unsent_widths.empty()) {
    for (size_t key = run.first.key; key < run.end.key; ++key)
      values += unsent_widths[routed.tables[key]];
  }
  return run.key_count() * kBytesPerKey + values * sizeof(float);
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
             size_t piece_bytes, std::span<const uint32_t> unsent_widths,
             std::vector<Piece>& pieces) {
  Piece::Run run = {routed.starts[slot], routed.starts[slot]};
  size_t bytes = 0;
  while (run.end.key < routed.starts[slot + 1].key) {
    const auto [key, value] = run.end;
    const Piece::Run next = {
        run.end, {key + 1, value + routed.widths[routed.tables[key]]}};
    const size_t more = BytesIn(routed, next, unsent_widths);
    if (bytes > 0 && bytes + more > piece_bytes) {
      pieces.push_back({shard, {slot}, {run}});
      run.first = run.end;
      bytes = 0;
    }
    run.end = next.end;
    bytes += more;
  }
  pieces.push_back({shard, {slot}, {run}});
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
                                 size_t slot_bytes, bool every_slot,
                                 std::span<const uint32_t> unsent_widths) {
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
    const size_t bytes = BytesIn(routed, RunOf(routed, slot), unsent_widths);
    if (bytes > slot_bytes) {
      CutSlot(routed, shard, slot, piece_bytes, unsent_widths, pieces);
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
  std::vector<Piece> pieces;
  // A piece of one slot may have only some of its keys.
  if (piece.slots.size() == 1) {
    const uint32_t slot = piece.slots[0];
    pieces.push_back({slot_map.owners[slot], {slot}, piece.runs});
    return pieces;
  }
  for (const uint32_t slot : piece.slots) {
    const uint32_t shard = slot_map.owners[slot];
    const auto found = std::ranges::find(pieces, shard, &Piece::shard);
    AddSlot(routed, slot,
            found != pieces.end() ? *found : pieces.emplace_back(Piece{shard}));
  }
  return pieces;
}

}  // namespace sherwood::internal
