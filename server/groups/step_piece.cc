#include "server/groups/step_piece.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "batch/merger.h"
#include "core/limits.h"
#include "server/slots/found_rows.h"

namespace sherwood {
namespace {

// What the workers have for one table, in the order in which it is added.
struct TableSum {
  const StepPiece::Part* first = nullptr;
  uint64_t event_time_us = 0;
  std::vector<SlotBatch> cells;
  std::vector<Key> keys;
};

std::map<uint64_t, TableSum> ByTable(std::span<const StepPiece* const> pieces,
                                     std::span<const uint32_t> slots) {
  std::map<uint64_t, TableSum> by_id;
  for (const StepPiece* piece : pieces) {
    const RoutedKeys& routed = *piece->batch.routed;
    std::vector<TableSum*> sums(piece->parts.size());
    for (size_t table = 0; table < sums.size(); ++table) {
      if (routed.table_sizes[table] == 0) continue;
      const StepPiece::Part& part = piece->parts[table];
      TableSum& sum = *(sums[table] = &by_id[part.table_id]);
      if (sum.first == nullptr) sum.first = &part;
      sum.event_time_us = std::max(sum.event_time_us, part.event_time_us);
    }
    for (const uint32_t slot : slots) {
      piece->batch.In(slot).ForEachCell(
          [&](TableIndex table) { return routed.widths[table]; },
          [&](TableIndex table, const SlotBatch& cell) {
            TableSum& sum = *sums[table];
            sum.cells.push_back(cell);
            sum.keys.insert(sum.keys.end(), cell.keys.begin(), cell.keys.end());
          });
    }
  }
  return by_id;
}

// A slot's step goes to its other copies in one message.
absl::Status CheckFitsAMessage(const RoutedKeys& sum,
                               std::span<const uint32_t> slots) {
  for (const uint32_t slot : slots) {
    if (sum.KeysIn(slot) * (sizeof(Key) + sizeof(uint32_t)) +
            sum.ValuesIn(slot) * sizeof(float) >
        kMaxBulkBytes)
      return Invalid("in an elastic cluster a whole step has at most ",
                     kMaxBulkBytes >> 20, " MiB for each slot");
  }
  return absl::OkStatus();
}

// A slot remembers only that it turned some of the step's keys away. No later
// step has come, so they are among those with no row.
absl::Status AddRowless(Shard& shard, uint32_t slot, const StepPiece& piece,
                        Written& written) {
  absl::Status status;
  piece.batch.In(slot).ForEachCell(
      [&](TableIndex index) { return piece.batch.routed->widths[index]; },
      [&](TableIndex index, const SlotBatch& cell) {
        const auto table = shard.catalog().Find(piece.parts[index].table_id);
        if (!table.ok() || !status.ok()) return;
        absl::flat_hash_set<Key> found;
        status = ForEachFound(shard, *(*table)->rows, kRows, cell.keys,
                              [&](Key key, Bytes) { found.insert(key); });
        for (const Key key : cell.keys) {
          if (!status.ok() || found.contains(key)) continue;
          written.turned_away.resize(piece.parts.size());
          written.turned_away[index].push_back(key);
        }
      });
  return status;
}

}  // namespace

absl::StatusOr<StepPiece> StepPiece::Make(
    const Engine& engine, uint32_t first_slot, uint32_t end_slot,
    std::span<const WritePart> parts, Batch batch,
    std::span<const SlotMark> seen, uint64_t map_epoch) {
  const Shard& shard = engine.shard();
  ASSIGN_OR_RETURN(const auto assignment, shard.AssignmentAt(map_epoch));
  RETURN_IF_ERROR(shard.CheckNoneLost(*assignment));
  StepPiece piece = {.batch = std::move(batch),
                     .map_epoch = assignment->map.epoch};
  const RoutedKeys& routed = *piece.batch.routed;
  const std::vector<Mark> marks = shard.BySlot(seen);
  size_t keys_within = 0;
  for (const uint32_t slot : assignment->own_slots) {
    if (slot < first_slot || slot >= end_slot) continue;
    piece.slots.push_back(slot);
    piece.seen.push_back(marks[slot]);
    keys_within += routed.KeysIn(slot);
  }
  if (piece.slots.empty())
    return Invalid("the piece has none of this server's slots");
  RETURN_IF_ERROR(engine.Check(WriteKind::kPush, parts, piece.batch));
  if (keys_within < routed.keys.size())
    return Invalid("some of the piece's keys are not in its slots");
  for (const WritePart& part : parts)
    piece.parts.push_back(
        {part.table->record.id, part.learning_rate, part.event_time.us});
  return piece;
}

size_t StepPiece::bytes() const {
  return sizeof(*this) + slots.size() * (sizeof(uint32_t) + sizeof(Mark)) +
         parts.size() * sizeof(Part) + batch.bytes();
}

// The pieces have been checked, and a sum that overflows leaves its row alone.
absl::Status ApplyStep(Engine& engine, WriteId id,
                       std::span<const StepPiece* const> pieces,
                       std::span<const uint32_t> slots, float scale) {
  Shard& shard = engine.shard();
  const std::map<uint64_t, TableSum> sums = ByTable(pieces, slots);
  std::vector<WritePart> parts;
  std::vector<TableKeys> keys;
  for (const auto& [table_id, sum] : sums) {
    ASSIGN_OR_RETURN(const Catalog::Table table,
                     shard.catalog().FindLoaded(table_id));
    parts.push_back({table,
                     sum.first->learning_rate,
                     {sum.event_time_us, id.writer + id.step}});
    keys.push_back({sum.keys, table->rows->dim()});
  }
  const KeyPlan plan(keys, shard.slot_count());
  if (shard.is_elastic())
    RETURN_IF_ERROR(CheckFitsAMessage(*plan.routed(), slots));
  Merger merger(WriteKind::kPush, plan, /*has_counts=*/true);
  for (size_t table = 0; const auto& [table_id, sum] : sums) {
    for (const SlotBatch& cell : sum.cells)
      merger.Add(table, cell.keys.size(), cell.values.data(), cell.counts,
                 scale);
    ++table;
  }
  const Written written = engine.Write(WriteKind::kPush, id, parts,
                                       std::move(merger).Finish(), {}, slots);
  return written.FirstFailure();
}

Written AnswerFor(Shard& shard, WriteId id, const StepPiece& piece,
                  const absl::Status& otherwise) {
  Written written = {shard.assignment()->map.epoch};
  const Now now = shard.now();
  for (size_t i = 0; i < piece.slots.size(); ++i) {
    const uint32_t slot = piece.slots[i];
    const auto recalled = shard.slot(slot).Recall(id, now, piece.seen[i]);
    const std::optional<Slot::Applied> applied =
        recalled.value_or(std::nullopt);
    if (!applied) {
      written.failures.push_back(
          {slot, recalled.ok() ? otherwise : recalled.status()});
      continue;
    }
    if (!applied->skipped.turned_away.empty()) {
      if (absl::Status read = AddRowless(shard, slot, piece, written);
          !read.ok()) {
        written.failures.push_back({slot, std::move(read)});
        continue;
      }
    }
    written.applied.push_back({slot, applied->mark});
    written.overflowed += applied->skipped.overflowed;
  }
  return written;
}

}  // namespace sherwood
