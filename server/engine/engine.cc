#include "server/engine/engine.h"

#include <algorithm>

#include "base/status.h"
#include "batch/finite.h"
#include "core/settings.h"

namespace sherwood {
namespace {

// Fewer keys than this take about as long as waking a thread for them.
constexpr size_t kKeysPerHelper = 4096;

// Hands a request's slots out to threads, a *window* at a time. A window's keys
// are looked up together, so it has enough to fill the pipeline, and few enough
// that other requests hardly wait for its locks.
template <typename Part>
class Windows {
 public:
  explicit Windows(std::span<Part> parts) {
    constexpr size_t kEnoughKeys = 512;
    while (!parts.empty()) {
      const size_t most = std::min(parts.size(), Slot::kMostAtOnce);
      size_t count = 0;
      for (size_t keys = 0; count < most && keys < kEnoughKeys; ++count)
        keys += parts[count].share.keys.size();
      windows_.push_back(parts.first(count));
      parts = parts.subspan(count);
    }
  }

  // The window is empty once none is left.
  std::span<Part> Next() {
    const size_t index = next_.fetch_add(1, std::memory_order_relaxed);
    return index < windows_.size() ? windows_[index] : std::span<Part>();
  }

 private:
  std::vector<std::span<Part>> windows_;
  std::atomic<size_t> next_ = 0;
};

// Calls attempt(window) for each window that `next` gives. Parts that are
// pending are put off, so that the reads of many slots go out together, and are
// then attempted one by one.
template <typename Part>
void AttemptAll(absl::FunctionRef<std::span<Part>()> next, ColdReads& reads,
                Mutex& large_reads,
                absl::FunctionRef<void(std::span<Part>)> attempt) {
  // Thousands of reads, in little memory.
  constexpr size_t kEnoughBytes = 1 << 20;
  std::vector<Part*> pending;
  for (bool has_more = true; has_more;) {
    const std::span<Part> window = next();
    has_more = !window.empty();
    if (has_more) attempt(window);
    for (Part& part : window) {
      if (ColdReads::IsPending(part.status)) pending.push_back(&part);
    }
    if (pending.empty() || (has_more && reads.bytes() < kEnoughBytes)) continue;
    // A slot's part cannot be divided, so those that are large take turns.
    std::unique_lock<std::mutex> turn(large_reads, std::defer_lock);
    if (reads.bytes() > 3 * kEnoughBytes) turn.lock();
    while (!pending.empty()) {
      reads.Fetch();
      std::erase_if(pending, [&](Part* part) {
        attempt({part, 1});
        return !ColdReads::IsPending(part->status);
      });
    }
    reads.Clear();
  }
}

size_t HelpersFor(const RoutedKeys& routed) {
  return std::max<size_t>(routed.keys.size() / kKeysPerHelper, 1) - 1;
}

Written Collect(uint64_t map_epoch, std::span<Slot::Write> writes,
                size_t table_count) {
  Written written = {map_epoch};
  written.applied.reserve(writes.size());
  for (auto& [slot, seen, batch, status, applied] : writes) {
    if (!status.ok()) {
      written.failures.push_back({batch.slot, std::move(status)});
      continue;
    }
    written.applied.push_back({batch.slot, applied.mark});
    written.overflowed += applied.skipped.overflowed;
    // A retry's bits are those of the first try, which may have had other keys.
    const std::vector<bool>& bits = applied.skipped.turned_away;
    if (!bits.empty()) written.turned_away.resize(table_count);
    for (size_t i = 0; i < std::min(bits.size(), batch.keys.size()); ++i) {
      if (bits[i])
        written.turned_away[batch.tables[i]].push_back(batch.keys[i]);
    }
  }
  return written;
}

}  // namespace

// A restore's check has found that the rows which it claims for will fit.
size_t LoadCeiling(const StoredTable& table) {
  const bool is_claimed =
      std::ranges::any_of(kKeyStates, [&](KeyState key_state) {
        return table.account(key_state).claimed_bytes() > 0;
      });
  return is_claimed ? SIZE_MAX : table.memory().limits().load_bytes;
}

std::vector<SlotFailure> Engine::Pull(std::span<const Catalog::Table> tables,
                                      const RoutedKeys& routed, bool training,
                                      std::span<const SlotMark> seen,
                                      PullOutput output) {
  const std::vector<Mark> marks = shard_.BySlot(seen);
  std::vector<Slot::Read> reads;
  reads.reserve(std::min<size_t>(routed.slots(), routed.keys.size()));
  for (uint32_t slot = 0; slot < routed.slots(); ++slot) {
    if (routed.KeysIn(slot) == 0) continue;
    const auto [key, value] = routed.starts[slot];
    reads.push_back(
        {&shard_.slot(slot),
         marks[slot],
         {slot, routed.keys.span().subspan(key, routed.KeysIn(slot)),
          &routed.tables[key],
          output.rows.subspan(value, routed.ValuesIn(slot)),
          output.found != nullptr ? output.found + key : nullptr}});
  }

  const std::vector<StoredTable*> rows = RowsOf(tables);
  Windows<Slot::Read> windows(reads);
  crew_.Run(HelpersFor(routed), [&] {
    BatchReader reader(rows, training);
    ColdReads cold;
    absl::Status has_room;
    AttemptAll<Slot::Read>([&] { return windows.Next(); }, cold, large_reads_,
                           [&](std::span<Slot::Read> window) {
                             for (auto rest = window; !rest.empty();)
                               rest =
                                   rest.subspan(Slot::Pull(reader, cold, rest));
                             for (const Slot::Read& read : window)
                               Promote(read, has_room);
                           });
    reader.CountHits();
  });

  for (size_t table = 0; table < rows.size(); ++table)
    rows[table]->counters().pulled_keys += routed.table_sizes[table];
  std::vector<SlotFailure> failures;
  for (auto& [slot, mark, share, status, cold_hits] : reads) {
    if (status.ok()) continue;
    failures.push_back({share.slot, std::move(status)});
    // The buffers are recycled, and would show someone else's rows.
    std::ranges::fill(share.rows, 0);
    if (share.found != nullptr)
      std::fill_n(share.found, share.keys.size(), false);
  }
  return failures;
}

// A push mostly follows a pull, and then finds the rows in memory. A pull can
// do without promoting, so after one failure it stops asking for room.
void Engine::Promote(const Slot::Read& read, absl::Status& has_room) {
  if (read.cold_hits.empty() || !read.status.ok() || !has_room.ok()) return;
  size_t bytes = 0;
  for (const ColdHit& hit : read.cold_hits) bytes += hit.table->row_bytes();
  has_room = spiller_.TryMakeRoom(bytes);
  if (has_room.ok()) read.slot->Promote(read.cold_hits);
  compactor_.CloseHolesIfDue();
}

bool Engine::MayWaitForDisk(Call call, std::span<const Catalog::Table> tables,
                            const RoutedKeys& routed) {
  bool has_cold = false;
  for (const Catalog::Table& table : tables) {
    if (table->rows->cold().counters().rows == 0) continue;
    has_cold = true;
    // A step applies other workers' keys too, and eviction reads cold rows.
    const Retention& retention = table->record.config.retention;
    if (call == kStep ||
        (call == kWrite && retention.eviction != Eviction::kNone &&
         (retention.max_rows > 0 || spiller_.IsFullFor(*table))))
      return true;
  }
  if (has_cold && spiller_.IsBehind()) return true;
  ColdReads reads;
  std::vector<ColdHit> hits;
  const auto table_at = [&](TableIndex table) {
    return tables[table]->rows.get();
  };
  for (uint32_t slot = 0; has_cold && slot < routed.slots(); ++slot) {
    if (routed.KeysIn(slot) == 0) continue;
    const size_t first = routed.starts[slot].key;
    const SlotBatch share = {
        slot, routed.keys.span().subspan(first, routed.KeysIn(slot)),
        &routed.tables[first]};
    if (!shard_.slot(slot).FindCold(share, table_at, reads, hits).ok())
      return true;
  }
  return false;
}

absl::Status Engine::Check(WriteKind kind, std::span<const WritePart> parts,
                           const Batch& batch) const {
  constexpr uint64_t kDayUs = uint64_t{86400} * 1'000'000;
  std::vector<ValueLimit> limits;
  limits.reserve(parts.size());
  for (const auto& [table, learning_rate, event_time, is_restoring] : parts) {
    // A time in the wrong unit would expire the whole table.
    if (event_time.us != 0 && event_time.us > shard_.now_us() + kDayUs)
      return Invalid(
          "the event time is over a day ahead of the server's clock");
    RETURN_IF_ERROR(CheckLearningRate(learning_rate));
    // Gradients stay fp32, and only an assign's values are narrowed.
    const TableConfig& config = table->record.config;
    limits.push_back({config.name, kind == WriteKind::kPush ? Dtype::kFloat32
                                                            : config.dtype});
  }
  return CheckFinite(limits, *batch.routed, batch.values.span());
}

Written Engine::Write(WriteKind kind, WriteId id,
                      std::span<const WritePart> parts, const Batch& batch,
                      std::span<const SlotMark> seen,
                      std::span<const uint32_t> also) {
  const RoutedKeys& routed = *batch.routed;
  const Now now = shard_.now();
  const uint64_t random = Mix64(
      shard_.process_id() + writes_.fetch_add(1, std::memory_order_relaxed));
  // A group's step has the same noise in every run.
  const uint64_t noise = id.step != 0 ? id.step : random;
  std::vector<TableWrite> tables;
  std::vector<Sizes> before;
  tables.reserve(parts.size());
  before.reserve(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    tables.push_back(
        Bind(kind, parts[i], routed.table_sizes[i] > 0, now.wall_us, noise));
    before.push_back(parts[i].table->rows->sizes());
  }

  // Writes start at different slots, so as not to queue behind each other.
  const uint32_t slots = routed.slots();
  const uint32_t start = ScaleHash(random, slots);
  const std::vector<Mark> marks = shard_.BySlot(seen);
  std::vector<Slot::Write> writes;
  writes.reserve(std::min<size_t>(slots, routed.keys.size() + also.size()));
  for (uint32_t i = 0; i < slots; ++i) {
    const uint32_t slot = start + i - (start + i < slots ? 0 : slots);
    if (routed.KeysIn(slot) > 0 || std::ranges::binary_search(also, slot))
      writes.push_back({&shard_.slot(slot), marks[slot], batch.In(slot)});
  }

  const uint64_t map_epoch = shard_.assignment()->map.epoch;
  Windows<Slot::Write> windows(writes);
  crew_.Run(HelpersFor(routed), [&] {
    ApplyWindows(kind, id, now, parts, tables, [&] { return windows.Next(); });
  });
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].is_restoring)
      FinishWrite(kind, *parts[i].table, routed.table_sizes[i], before[i]);
  }
  return Collect(map_epoch, writes, parts.size());
}

TableWrite Engine::Bind(WriteKind kind, const WritePart& part, bool has_keys,
                        uint64_t now_us, uint64_t noise) const {
  const TableConfig& config = part.table->record.config;
  StoredTable& table = *part.table->rows;
  const auto [time, lead_ticks] =
      SetsWeights(kind) && has_keys
          ? table.clock().Advance(now_us, part.event_time,
                                  config.retention.ttl_seconds)
          : TableClock::Stamp{table.clock().Read()};
  WriteParams params = {config.optimizer, config.retention, time, noise,
                        lead_ticks};
  std::visit(
      [&](auto& optimizer) {
        optimizer.lr = part.learning_rate.value_or(optimizer.lr);
      },
      params.optimizer);
  TableWrite write(kind, table, params);
  if (IsLoad(kind) && !Spills(shard_, *part.table))
    write.ceiling = LoadCeiling(table);
  return write;
}

// Each thread has a copy of the tables, since it sets their ceilings. When
// memory needs tending, that is done between one slot and the next.
void Engine::ApplyWindows(
    WriteKind kind, WriteId id, Now now, std::span<const WritePart> parts,
    std::vector<TableWrite> tables,
    absl::FunctionRef<std::span<Slot::Write>()> next_window) {
  Journal* const journal = shard_.journal();
  Slot::Writer writer({kind, id, tables}, now, journal);
  std::vector<const Catalog::Entry*> entries;
  entries.reserve(parts.size());
  for (const WritePart& part : parts) entries.push_back(part.table.get());
  RoomMaker::Write room(room_maker_, kind, entries);
  ColdReads cold;

  const auto apply = [&](std::span<Slot::Write> writes) {
    const size_t count = Slot::Apply(writer, cold, writes);
    room.EndSlot();
    if (journal != nullptr) journal->FlushIfFull();
    return count;
  };
  const auto admit_and_apply = [&](Slot::Write& write) {
    const auto for_each_cell = [&](auto visit) {
      write.share.ForEachCell(
          [&](TableIndex table) { return tables[table].width; }, visit);
    };
    absl::Status admitted;
    for_each_cell([&](TableIndex table, const SlotBatch& cell) {
      const absl::StatusOr<size_t> ceiling =
          room.Admit(*parts[table].table, tables[table], cell);
      admitted.Update(ceiling.status());
      tables[table].ceiling = ceiling.value_or(0);
    });
    if (admitted.ok()) {
      apply({&write, 1});
    } else {
      room.EndSlot();
      write.Refuse(admitted, id, now);
    }
    for_each_cell([&](TableIndex table, const SlotBatch&) {
      tables[table].ceiling = SIZE_MAX;
    });
  };
  const auto load = [&](Slot::Write& write) {
    write.status = room.PrepareLoad(write.share.keys.size());
    if (write.status.ok()) apply({&write, 1});
  };

  AttemptAll<Slot::Write>(
      next_window, cold, large_reads_, [&](std::span<Slot::Write> window) {
        size_t keys = 0;
        for (const Slot::Write& write : window) keys += write.share.keys.size();
        for (size_t count = 1; !window.empty();
             window = window.subspan(std::exchange(count, 1))) {
          if (IsLoad(kind)) {
            load(window[0]);
          } else if (kind == WriteKind::kErase || room.Prepare(keys)) {
            count = apply(window);
          } else {
            admit_and_apply(window[0]);
          }
        }
      });
}

void Engine::FinishWrite(WriteKind kind, const Catalog::Entry& table,
                         size_t key_count, Sizes before) {
  if (key_count == 0) return;
  StoredTable& rows = *table.rows;
  rows.NoteChange();
  if (kind == WriteKind::kPush) rows.counters().pushed_keys += key_count;
  if (!SetsWeights(kind)) return;
  const Retention& retention = table.record.config.retention;
  if (rows.size(kRows) > before[kRows] &&
      retention.eviction != Eviction::kNone && Spills(shard_, table) &&
      spiller_.IsFullFor(table))
    Evictor(shard_, table, kRows, Cause::kDisk)
        .EvictDownTo(before[kRows], key_count);
  if (retention.max_rows == 0) return;
  for (const KeyState key_state : kKeyStates) {
    if (rows.size(key_state) == before[key_state]) continue;
    Evictor evictor(shard_, table, key_state, Cause::kMaxRows);
    evictor.KeepToMaxRows(key_count);
    if (evictor.IsOverMaxRows()) rows.may_be_over().Set();
  }
}

}  // namespace sherwood
