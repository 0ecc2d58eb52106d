#include "server/shard/shard.h"

#include <algorithm>

#include "core/finite.h"
#include "core/random_id.h"
#include "core/settings.h"
#include "core/status.h"
#include "server/shard/slot_runs.h"

namespace sherwood {
namespace {

template <typename Parts>
std::vector<std::span<const Key>> KeysOf(const Parts& parts) {
  std::vector<std::span<const Key>> keys;
  keys.reserve(parts.size());
  for (const auto& part : parts) keys.push_back(part.keys);
  return keys;
}

// Indexes an array that may be absent.
template <typename T>
T* Advance(T* array, size_t offset) {
  return array == nullptr ? nullptr : array + offset;
}

// Does for a caller what our own client does before it sends, and points the
// part at the result.
MergedWrite Merge(WriteKind kind, Shard::WritePart& part, uint32_t slots) {
  const uint32_t dim = part.table->rows->WordsFor(kind);
  MergedWrite merged(kind, part.keys, dim, slots, part.counts != nullptr);
  for (size_t i = 0; i < part.keys.size(); ++i)
    merged.Add(Advance(part.values, i * dim), part.counts ? part.counts[i] : 1);
  part.keys = merged.keys();
  part.values = merged.values().empty() ? nullptr : merged.values().data();
  part.counts = merged.counts().empty() ? nullptr : merged.counts().data();
  return merged;
}

// Checks a part, and returns the optimizer for this write.
absl::StatusOr<Optimizer> Prepare(WriteKind kind,
                                  const Shard::WritePart& part) {
  const TableConfig& config = part.table->record.config;
  if (kind == WriteKind::kPush || kind == WriteKind::kAssign) {
    RETURN_IF_ERROR(CheckFinite(config.name, part.keys,
                                {part.values, part.keys.size() * config.dim},
                                config.dim));
  }
  RETURN_IF_ERROR(CheckLearningRate(part.learning_rate));
  Optimizer optimizer = config.optimizer;
  std::visit(
      [&](auto& kind) { kind.lr = part.learning_rate.value_or(kind.lr); },
      optimizer);
  return optimizer;
}

}  // namespace

Shard::Shard(uint32_t index, SlotMap slot_map, WallClock clock,
             size_t memory_limit_bytes)
    : index_(index),
      process_id_(RandomId()),
      slot_map_(std::move(slot_map)),
      clock_(std::move(clock)),
      memory_(memory_limit_bytes),
      catalog_(slot_map_.slots(), memory_) {
  for (uint32_t slot = 0; slot < slot_map_.slots(); ++slot) {
    slots_.emplace_back(slot, process_id_);
    if (slot_map_.owners[slot] == index_) own_slots_.push_back(slot);
  }
}

std::vector<Shard::SlotFailure> Shard::Pull(
    std::span<const PullPart> parts, bool training,
    std::span<const SlotMark> seen) const {
  const SlotRuns runs(KeysOf(parts), slot_map_.slots());
  const std::vector<Mark> marks = BySlot(seen);
  std::vector<SlotFailure> failures;
  std::vector<Slot::Read> reads;
  std::vector<size_t> hits(parts.size());
  for (uint32_t slot = 0; slot < slot_map_.slots(); ++slot) {
    reads.clear();
    for (const SlotRuns::Run& run : runs.In(slot)) {
      const PullPart& part = parts[run.table];
      const StoredTable* table = part.table->rows.get();
      reads.push_back({table, part.keys.subspan(run.first, run.count),
                       part.rows + size_t{run.first} * table->dim(),
                       Advance(part.found, run.first), &hits[run.table]});
    }
    if (reads.empty()) continue;
    absl::Status status = CheckOwns(slot);
    if (status.ok()) status = slots_[slot].Pull(reads, training, marks[slot]);
    if (status.ok()) continue;
    failures.push_back({slot, std::move(status)});
    // The buffers are recycled, and would show someone else's rows.
    for (const Slot::Read& read : reads) {
      std::fill_n(read.rows, read.keys.size() * read.table->dim(), 0);
      if (read.found != nullptr)
        std::fill_n(read.found, read.keys.size(), false);
    }
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    TableCounters& counters = parts[i].table->rows->counters();
    counters.pulled_keys += parts[i].keys.size();
    counters.pull_hits += hits[i];
  }
  return failures;
}

absl::StatusOr<Shard::Written> Shard::Write(WriteKind kind, WriteId id,
                                            std::vector<WritePart> parts,
                                            std::span<const SlotMark> seen) {
  const uint32_t slots = slot_map_.slots();
  SlotRuns runs(KeysOf(parts), slots);
  std::vector<MergedWrite> merged;
  if (!runs.IsMerged(KeysOf(parts))) {
    for (WritePart& part : parts) merged.push_back(Merge(kind, part, slots));
    runs = SlotRuns(KeysOf(parts), slots);
  }
  std::vector<Optimizer> optimizers;
  for (const WritePart& part : parts) {
    ASSIGN_OR_RETURN(optimizers.emplace_back(), Prepare(kind, part));
  }

  const std::vector<Mark> marks = BySlot(seen);
  const uint64_t now_us = clock_();
  // Writes start at different slots, so as not to queue behind each other.
  const uint32_t start =
      ScaleHash(Mix64(writes_.fetch_add(1, std::memory_order_relaxed)), slots);
  Written written;
  std::vector<Mutation::Part> changes;
  for (uint32_t i = 0; i < slots; ++i) {
    const uint32_t slot = start + i - (start + i < slots ? 0 : slots);
    changes.clear();
    for (const SlotRuns::Run& run : runs.In(slot)) {
      const WritePart& part = parts[run.table];
      StoredTable* table = part.table->rows.get();
      changes.push_back(
          {table, &optimizers[run.table],
           part.keys.subspan(run.first, run.count),
           Advance(part.values, size_t{run.first} * table->WordsFor(kind)),
           Advance(part.counts, run.first)});
    }
    if (changes.empty()) continue;
    const absl::Status owned = CheckOwns(slot);
    const auto applied = owned.ok()
                             ? slots_[slot].Apply({kind, id, now_us, changes},
                                                  marks[slot], journal_)
                             : owned;
    if (applied.ok()) {
      written.applied.push_back({slot, applied->mark});
      written.skipped += applied->skipped;
    } else {
      written.failures.push_back({slot, applied.status()});
    }
  }
  if (kind == WriteKind::kPush) {
    for (const WritePart& part : parts)
      part.table->rows->counters().pushed_keys += part.keys.size();
  }
  return written;
}

absl::Status Shard::Load(const Catalog::Table& table, std::span<const Key> keys,
                         Bytes rows) {
  const WriteKind kind = rows.empty() ? WriteKind::kErase : WriteKind::kLoad;
  ASSIGN_OR_RETURN(
      const Written written,
      Write(kind, {},
            {{table, keys, reinterpret_cast<const float*>(rows.data())}}, {}));
  if (!written.failures.empty()) return written.failures[0].status;
  return written.skipped.turned_away == 0
             ? absl::OkStatus()
             : absl::ResourceExhaustedError("there is no memory for the rows");
}

absl::StatusOr<std::optional<Shard::Cursor>> Shard::Scan(
    const Catalog::Entry& table, Cursor cursor, size_t limit,
    std::span<const SlotMark> seen, RowPage& page) const {
  const std::vector<Mark> marks = BySlot(seen);
  for (; cursor.slot < slot_map_.slots(); cursor = {cursor.slot + 1}) {
    if (slot_map_.owners[cursor.slot] != index_) continue;
    RETURN_IF_ERROR(slots_[cursor.slot].Scan(*table.rows, cursor.after,
                                             limit - page.keys.size(),
                                             marks[cursor.slot], page));
    if (page.keys.size() == limit) return Cursor{cursor.slot, page.keys.back()};
  }
  return std::nullopt;
}

TableUsage Shard::Usage(const Catalog::Entry& table) const {
  TableUsage total;
  for (const Slot& slot : slots_) {
    const TableUsage usage = slot.Usage(*table.rows);
    total.rows += usage.rows;
    total.bytes += usage.bytes;
  }
  return total;
}

absl::Status Shard::CheckHas(std::span<const SlotMark> seen) const {
  for (const auto& [slot, mark] : seen) {
    if (slot_map_.owners[slot] == index_)
      RETURN_IF_ERROR(slots_[slot].Pull({}, false, mark));
  }
  return absl::OkStatus();
}

absl::Status Shard::CheckOwns(uint32_t slot) const {
  if (slot_map_.owners[slot] == index_) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "this is shard ", index_, ", and some of the keys belong to another"));
}

// Across a restart a caller may have several marks for a slot. The one to check
// is any that the slot lacks.
std::vector<Mark> Shard::BySlot(std::span<const SlotMark> marks) const {
  std::vector<Mark> by_slot(slot_map_.slots());
  for (const auto& [slot, mark] : marks) {
    Mark& chosen = by_slot[slot];
    const auto has = [&](const SlotHistory& history) {
      return history.Has(chosen);
    };
    if (chosen.epoch == 0 || slots_[slot].Shared(has)) chosen = mark;
  }
  return by_slot;
}

}  // namespace sherwood
