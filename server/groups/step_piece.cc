#include "server/groups/step_piece.h"

#include <algorithm>
#include <map>

#include "core/limits.h"
#include "core/status.h"

namespace sherwood {
namespace {

using SlotRanges = std::vector<std::pair<uint32_t, uint32_t>>;

SlotRanges RangesOf(std::span<const uint32_t> slots) {
  SlotRanges ranges;
  for (const uint32_t slot : slots) {
    if (ranges.empty() || ranges.back().second != slot)
      ranges.emplace_back(slot, slot);
    ++ranges.back().second;
  }
  return ranges;
}

// Calls visit(write, first, end) for each run of keys in these slots.
template <typename Visit>
void ForRuns(std::span<const StepPiece::Part* const> parts,
             const SlotRanges& ranges, Visit visit) {
  for (const StepPiece::Part* part : parts) {
    const std::vector<uint32_t>& starts = part->write.routed().slot_starts;
    for (const auto& [first, end] : ranges)
      visit(part->write, starts[first], starts[end]);
  }
}

MergedWrite Sum(std::span<const StepPiece::Part* const> parts,
                const SlotRanges& ranges, uint32_t dim, uint32_t slots,
                float scale) {
  std::vector<Key> keys;
  ForRuns(parts, ranges,
          [&](const MergedWrite& write, size_t first, size_t end) {
            keys.insert(keys.end(), write.keys().data() + first,
                        write.keys().data() + end);
          });
  MergedWrite sum(WriteKind::kPush, keys, dim, slots, /*counted=*/true);
  ForRuns(parts, ranges,
          [&](const MergedWrite& write, size_t first, size_t end) {
            for (size_t i = first; i < end; ++i)
              sum.Add(&write.values()[i * dim],
                      write.counts().empty() ? 1 : write.counts()[i], scale);
          });
  return sum;
}

// A slot's step goes to its other copies in one message.
absl::Status CheckFitsAMessage(std::span<const MergedWrite> sums,
                               std::span<const uint32_t> slots) {
  for (const uint32_t slot : slots) {
    size_t bytes = 0;
    for (const MergedWrite& sum : sums) {
      const std::vector<uint32_t>& starts = sum.routed().slot_starts;
      const size_t dim =
          sum.values().size() / std::max<size_t>(sum.keys().size(), 1);
      bytes += (starts[slot + 1] - starts[slot]) *
               (sizeof(Key) + sizeof(uint32_t) + dim * sizeof(float));
    }
    if (bytes > kMaxBulkBytes)
      return Invalid("in an elastic cluster a whole step has at most ",
                     kMaxBulkBytes >> 20, " MiB for each slot");
  }
  return absl::OkStatus();
}

// A slot remembers only that it turned some of the step's keys away. No later
// step has come, so they are among those with no row.
void AddRowless(Shard& shard, uint32_t slot, const StepPiece& piece,
                Shard::Written& written) {
  for (size_t i = 0; i < piece.parts.size(); ++i) {
    const auto table = shard.catalog().Find(piece.parts[i].table_id);
    if (!table.ok()) continue;
    const RoutedKeys& routed = piece.parts[i].write.routed();
    shard.slot(slot).Shared([&](const SlotHistory&) {
      for (size_t at = routed.slot_starts[slot];
           at < routed.slot_starts[slot + 1]; ++at) {
        const Key key = routed.keys[at];
        if ((*table)->rows->map(slot).Find(key) != nullptr) continue;
        written.turned_away.resize(piece.parts.size());
        written.turned_away[i].push_back(key);
      }
    });
  }
}

}  // namespace

absl::StatusOr<StepPiece> StepPiece::Make(
    const Shard& shard, uint32_t first_slot, uint32_t end_slot,
    std::span<const Shard::WritePart> parts, std::span<const SlotMark> seen,
    uint64_t map_epoch) {
  ASSIGN_OR_RETURN(const auto duties, shard.DutiesAt(map_epoch));
  RETURN_IF_ERROR(shard.CheckNoneLost(*duties));
  StepPiece piece = {.map_epoch = duties->map.epoch};
  const std::vector<Mark> marks = shard.BySlot(seen);
  for (const uint32_t slot : duties->own_slots) {
    if (slot < first_slot || slot >= end_slot) continue;
    piece.slots.push_back(slot);
    piece.seen.push_back(marks[slot]);
  }
  if (piece.slots.empty())
    return Invalid("the piece has none of this server's slots");

  for (const Shard::WritePart& part : parts) {
    RETURN_IF_ERROR(shard.Check(WriteKind::kPush, part));
    MergedWrite write =
        MergedWrite::Of(WriteKind::kPush, part.keys, part.values, part.counts,
                        part.table->rows->dim(), shard.slot_count());
    const std::vector<uint32_t>& starts = write.routed().slot_starts;
    size_t within = 0;
    for (const uint32_t slot : piece.slots)
      within += starts[slot + 1] - starts[slot];
    if (within < write.keys().size())
      return Invalid("some of the piece's keys are not in its slots");
    piece.parts.push_back({part.table->record.id, part.learning_rate,
                           part.event_time.us, std::move(write)});
  }
  return piece;
}

size_t StepPiece::bytes() const {
  size_t bytes =
      sizeof(*this) + slots.size() * (sizeof(uint32_t) + sizeof(Mark));
  for (const Part& part : parts) bytes += sizeof(part) + part.write.bytes();
  return bytes;
}

absl::Status ApplyStep(Shard& shard, WriteId id,
                       std::span<const StepPiece* const> pieces,
                       std::span<const uint32_t> slots, float scale) {
  std::map<uint64_t, std::vector<const StepPiece::Part*>> by_table;
  for (const StepPiece* piece : pieces) {
    for (const StepPiece::Part& part : piece->parts)
      by_table[part.table_id].push_back(&part);
  }
  const SlotRanges ranges = RangesOf(slots);
  std::vector<MergedWrite> sums;
  std::vector<Shard::WritePart> writes;
  for (const auto& [table_id, parts] : by_table) {
    ASSIGN_OR_RETURN(const Catalog::Table table,
                     shard.catalog().FindLoaded(table_id));
    const MergedWrite& sum = sums.emplace_back(
        Sum(parts, ranges, table->rows->dim(), shard.slot_count(), scale));
    writes.push_back(
        {table,
         sum.keys(),
         sum.values().data(),
         sum.counts().data(),
         parts[0]->learning_rate,
         {std::ranges::max(parts, {}, &StepPiece::Part::event_time_us)
              ->event_time_us,
          id.writer + id.step}});
  }
  if (shard.is_elastic()) RETURN_IF_ERROR(CheckFitsAMessage(sums, slots));
  ASSIGN_OR_RETURN(
      const Shard::Written written,
      shard.Write(WriteKind::kPush, id, std::move(writes), {}, slots));
  return written.failures.empty() ? absl::OkStatus()
                                  : written.failures[0].status;
}

Shard::Written AnswerFor(Shard& shard, WriteId id, const StepPiece& piece,
                         const absl::Status& otherwise) {
  Shard::Written written = {shard.duties()->map.epoch};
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
    written.applied.push_back({slot, applied->mark});
    written.overflowed += applied->skipped.overflowed;
    if (!applied->skipped.turned_away.empty())
      AddRowless(shard, slot, piece, written);
  }
  return written;
}

}  // namespace sherwood
