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
  MergedWrite merged =
      MergedWrite::Of(kind, part.keys, part.values, part.counts,
                      part.table->rows->WordsFor(kind), slots);
  part.keys = merged.keys();
  part.values = merged.values().empty() ? nullptr : merged.values().data();
  part.counts = merged.counts().empty() ? nullptr : merged.counts().data();
  return merged;
}

Shard::Duties DutiesIn(SlotMap map, uint32_t index) {
  Shard::Duties duties = {std::move(map), index};
  for (uint32_t slot = 0; slot < duties.map.slots(); ++slot) {
    if (duties.map.owners[slot] == index) duties.own_slots.push_back(slot);
  }
  duties.held_slots = duties.own_slots;
  return duties;
}

bool SetsWeights(WriteKind kind) {
  return kind == WriteKind::kPush || kind == WriteKind::kAssign;
}

// A restore's check has found that the rows which it claims for will fit.
size_t LoadCeiling(const StoredTable& table) {
  const bool is_claimed = std::ranges::any_of(kTiers, [&](Tier tier) {
    return table.account(tier).claimed_bytes() > 0;
  });
  return is_claimed ? SIZE_MAX : table.memory().limits().load_bytes;
}

void AddTurnedAway(const std::vector<bool>& bits,
                   std::span<const SlotRuns::Run> runs,
                   std::span<const Shard::WritePart> parts,
                   Shard::Written& written) {
  if (bits.empty()) return;
  written.turned_away.resize(parts.size());
  size_t bit = 0;
  for (const SlotRuns::Run& run : runs) {
    for (const Key key : parts[run.table].keys.subspan(run.first, run.count)) {
      if (bit < bits.size() && bits[bit])
        written.turned_away[run.table].push_back(key);
      ++bit;
    }
  }
}

}  // namespace

Shard::Shard(uint32_t index, SlotMap slot_map, WallClock clock,
             size_t memory_limit_bytes)
    : process_id_(RandomId()),
      stored_(DutiesIn(std::move(slot_map), index)),
      clock_(std::move(clock)),
      memory_(memory_limit_bytes),
      catalog_(slot_count(), memory_),
      duties_(std::make_shared<const Duties>(stored_)) {
  const absl::Status foreign = absl::FailedPreconditionError(absl::StrCat(
      "this is shard ", index, ", and some of the keys belong to another"));
  for (uint32_t slot = 0; slot < slot_count(); ++slot) {
    slots_.emplace_back(slot, process_id_);
    if (stored_.map.owners[slot] != index) slots_.back().Close(foreign);
  }
}

std::shared_ptr<const Shard::Duties> Shard::duties() const {
  const MutexLock lock(mutex_);
  return duties_;
}

absl::StatusOr<std::shared_ptr<const Shard::Duties>> Shard::DutiesAt(
    uint64_t map_epoch) const {
  std::shared_ptr<const Duties> now = duties();
  // One that has restarted knows the map of its last life, and has no part in
  // it.
  if (map_epoch == 0 ||
      (map_epoch == now->map.epoch && now->index != Duties::kNoIndex))
    return now;
  if (is_elastic())
    return absl::UnavailableError(
        "the slot map's epoch is not the caller's: the cluster is changing");
  return absl::FailedPreconditionError(absl::StrCat(
      "the slot map's epoch is not the caller's: the server now has --shards ",
      now->map.shards, " --slots ", slot_count(), ", so connect again"));
}

void Shard::set_duties(Duties duties) {
  auto shared = std::make_shared<const Duties>(std::move(duties));
  const MutexLock lock(mutex_);
  duties_ = std::move(shared);
}

std::vector<Shard::SlotFailure> Shard::Pull(
    std::span<const PullPart> parts, bool training,
    std::span<const SlotMark> seen) const {
  const SlotRuns runs(KeysOf(parts), slot_count());
  const std::vector<Mark> marks = BySlot(seen);
  std::vector<SlotFailure> failures;
  std::vector<Slot::Read> reads;
  std::vector<size_t> hits(parts.size());
  std::vector<Slot::Read> whole;
  whole.reserve(parts.size());
  for (const auto& [table, keys, rows, found] : parts) {
    whole.push_back(
        {table->rows.get(), keys, training, rows, found, &hits[whole.size()]});
  }
  for (uint32_t slot = 0; slot < slot_count(); ++slot) {
    reads.clear();
    for (const SlotRuns::Run& run : runs.In(slot)) {
      Slot::Read& read = reads.emplace_back(whole[run.table]);
      read.keys = read.keys.subspan(run.first, run.count);
      read.rows += size_t{run.first} * read.table->dim();
      read.found = Advance(read.found, run.first);
    }
    if (reads.empty()) continue;
    absl::Status status = slots_[slot].Pull(reads, marks[slot]);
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
                                            std::span<const SlotMark> seen,
                                            std::span<const uint32_t> also) {
  std::vector<Sizes> before;
  before.reserve(parts.size());
  for (const WritePart& part : parts)
    before.push_back(part.table->rows->sizes());
  ASSIGN_OR_RETURN(Written written, Apply(kind, id, parts, seen, also));
  for (size_t i = 0; i < parts.size(); ++i)
    FinishWrite(kind, parts[i], before[i]);
  return written;
}

// It may point the parts at memory of its own, so only their sizes last.
absl::StatusOr<Shard::Written> Shard::Apply(WriteKind kind, WriteId id,
                                            std::span<WritePart> parts,
                                            std::span<const SlotMark> seen,
                                            std::span<const uint32_t> also) {
  const uint32_t slots = slot_count();
  SlotRuns runs(KeysOf(parts), slots);
  std::vector<MergedWrite> merged;
  if (!runs.IsMerged(KeysOf(parts))) {
    for (WritePart& part : parts) merged.push_back(Merge(kind, part, slots));
    runs = SlotRuns(KeysOf(parts), slots);
  }
  // A step's pieces have been checked, and a sum that overflows leaves its row.
  for (const WritePart& part : parts) {
    if (id.step == 0) RETURN_IF_ERROR(Check(kind, part));
  }

  const std::vector<Mark> marks = BySlot(seen);
  const Now time = now();
  const uint64_t random =
      Mix64(process_id_ + writes_.fetch_add(1, std::memory_order_relaxed));
  std::vector<Terms> terms;
  terms.reserve(parts.size());
  for (const WritePart& part : parts)  // A group's steps are repeatable.
    terms.push_back(
        TermsFor(kind, part, time.wall_us, id.step != 0 ? id.step : random));

  // Writes start at different slots, so as not to queue behind each other.
  const uint32_t start = ScaleHash(random, slots);
  Written written = {duties()->map.epoch};
  std::vector<TableWrite> changes;
  RoomMaker::Write room(room_maker_, kind);
  for (uint32_t i = 0; i < slots; ++i) {
    const uint32_t slot = start + i - (start + i < slots ? 0 : slots);
    if (runs.In(slot).empty() && !std::ranges::binary_search(also, slot))
      continue;

    changes.clear();
    for (const SlotRuns::Run& run : runs.In(slot)) {
      const WritePart& part = parts[run.table];
      StoredTable* table = part.table->rows.get();
      changes.push_back(
          {table, &terms[run.table], part.keys.subspan(run.first, run.count),
           Advance(part.values, size_t{run.first} * table->WordsFor(kind)),
           Advance(part.counts, run.first)});
      if (SetsWeights(kind))
        terms[run.table].ceiling =
            room.Admit(*part.table, slot, changes.back());
    }
    if (kind >= WriteKind::kLoad) room_maker_.BeforeLoad();
    const auto applied =
        slots_[slot].Apply({kind, id, time, changes}, marks[slot], journal_);
    room.EndSlot();
    if (journal_ != nullptr) journal_->Spill();
    if (!applied.ok()) {
      written.failures.push_back({slot, applied.status()});
      continue;
    }
    written.applied.push_back({slot, applied->mark});
    written.overflowed += applied->skipped.overflowed;
    AddTurnedAway(applied->skipped.turned_away, runs.In(slot), parts, written);
  }
  return written;
}

absl::Status Shard::Check(WriteKind kind, const WritePart& part) const {
  constexpr uint64_t kDayUs = uint64_t{86400} * 1'000'000;
  const TableConfig& config = part.table->record.config;
  RETURN_IF_ERROR(CheckFinite(config, kind, part.keys, part.values));
  // A time in the wrong unit would expire the whole table.
  if (part.event_time.us != 0 && part.event_time.us > clock_() + kDayUs)
    return Invalid("the event time is over a day ahead of the server's clock");
  return CheckLearningRate(part.learning_rate);
}

Terms Shard::TermsFor(WriteKind kind, const WritePart& part, uint64_t now_us,
                      uint64_t noise) const {
  const TableConfig& config = part.table->record.config;
  TableClock& clock = part.table->rows->clock();
  const auto [time, lead_ticks] =
      SetsWeights(kind) && !part.keys.empty()
          ? clock.Advance(now_us, part.event_time, config.retention.ttl_seconds)
          : TableClock::Stamp{clock.Read()};
  Terms terms = {config.optimizer, config.retention, time, noise, lead_ticks};
  if (kind >= WriteKind::kLoad) terms.ceiling = LoadCeiling(*part.table->rows);
  std::visit(
      [&](auto& kind) { kind.lr = part.learning_rate.value_or(kind.lr); },
      terms.optimizer);
  return terms;
}

void Shard::FinishWrite(WriteKind kind, const WritePart& part, Sizes before) {
  StoredTable& rows = *part.table->rows;
  if (!part.keys.empty()) rows.NoteChange();
  if (kind == WriteKind::kPush) rows.counters().pushed_keys += part.keys.size();
  if (part.table->record.config.retention.max_rows == 0) return;
  for (const Tier tier : kTiers) {
    if (!SetsWeights(kind) || rows.size(tier) == before[tier]) continue;
    Evictor evictor(*this, *part.table, tier, Cause::kMaxRows);
    evictor.KeepToMaxRows(part.keys.size());
    if (evictor.IsOverMaxRows()) rows.may_be_over().Set();
  }
}

absl::Status Shard::Load(const Catalog::Table& table, Tier tier,
                         std::span<const Key> keys, Bytes rows) {
  const WriteKind load =
      tier == kRows ? WriteKind::kLoad : WriteKind::kLoadWaiting;
  WritePart part = {table, keys, reinterpret_cast<const float*>(rows.data())};
  ASSIGN_OR_RETURN(
      const Written written,
      Apply(rows.empty() ? WriteKind::kErase : load, {}, {&part, 1}, {}, {}));
  if (!written.failures.empty()) return written.failures[0].status;
  return written.turned_away.empty() ? absl::OkStatus() : NoMemoryForRows();
}

void Shard::Reserve(const Catalog::Entry& table, uint32_t slot,
                    const KeyCounts& counts) {
  room_maker_.BeforeLoad();
  slots_[slot].Exclusive([&](const SlotHistory&) {
    for (const Tier tier : kTiers)
      table.rows->share(slot).maps[tier].Reserve(counts[tier][slot],
                                                 LoadCeiling(*table.rows));
  });
}

absl::StatusOr<std::optional<Shard::Cursor>> Shard::Scan(
    const Catalog::Entry& table, Cursor cursor, uint32_t end_slot, size_t limit,
    std::span<const SlotMark> seen, RowPage& page) const {
  const std::vector<Mark> marks = BySlot(seen);
  const std::shared_ptr<const Duties> now = duties();
  for (; cursor.slot < end_slot; cursor = {cursor.slot + 1}) {
    if (now->map.owners[cursor.slot] != now->index) continue;
    RETURN_IF_ERROR(slots_[cursor.slot].Scan(*table.rows, cursor.after,
                                             limit - page.keys.size(),
                                             marks[cursor.slot], page));
    if (page.keys.size() == limit) return Cursor{cursor.slot, page.keys.back()};
  }
  return std::nullopt;
}

TableUsage Shard::Usage(const Catalog::Entry& table) const {
  TableUsage total;
  for (const uint32_t slot : own_slots())
    total += slots_[slot].Usage(*table.rows);
  return total;
}

size_t Shard::OwnKeys(StoredTable& table, Tier tier) const {
  if (!is_elastic()) return table.size(tier);
  TableUsage total;
  for (const uint32_t slot : own_slots()) total += slots_[slot].Usage(table);
  return tier == kRows ? total.rows : total.waiting_keys;
}

absl::Status Shard::CheckServes(const Duties& duties) const {
  for (const uint32_t slot : duties.own_slots)
    RETURN_IF_ERROR(slots_[slot].Pull({}, {}));
  return CheckNoneLost(duties);
}

absl::Status Shard::CheckNoneLost(const Duties& duties) const {
  return duties.lost_slots.empty() ? absl::OkStatus()
                                   : slots_[duties.lost_slots[0]].Pull({}, {});
}

absl::Status Shard::CheckHas(std::span<const SlotMark> seen) const {
  const std::shared_ptr<const Duties> now = duties();
  for (const auto& [slot, mark] : seen) {
    if (now->map.owners[slot] == now->index)
      RETURN_IF_ERROR(slots_[slot].Pull({}, mark));
  }
  return absl::OkStatus();
}

// Across a restart a caller may have several marks for a slot. The one to check
// is any that the slot lacks.
std::vector<Mark> Shard::BySlot(std::span<const SlotMark> marks) const {
  std::vector<Mark> by_slot(slot_count());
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
