#include "server/main/sweeper.h"

#include <algorithm>
#include <functional>

#include "base/sleep.h"

namespace sherwood {
namespace {

constexpr auto kIdleTime = std::chrono::milliseconds(100);
constexpr auto kTurn = std::chrono::milliseconds(10);
constexpr size_t kEvictionsInATurn = 16384;
// With this much rest, expiry takes 3% of a core for each table.
constexpr int kRestPerWork = 32;

}  // namespace

Sweeper::Sweeper(Engine& engine, const Durability& durability)
    : engine_(engine),
      shard_(engine.shard()),
      durability_(durability),
      thread_(std::bind_front(&Sweeper::Run, this)) {}

void Sweeper::Run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const bool tended =
        durability_.CheckRoom(0, /*removes_rows=*/true).ok() && Tend();
    if (!engine_.compactor().CloseHoles() && !tended) Sleep(stop, kIdleTime);
  }
}

bool Sweeper::Tend() {
  bool busy = engine_.room_maker().Review();
  busy |= TrimDisk();
  std::map<uint64_t, Progress> kept;
  for (const Catalog::Table& listed : shard_.catalog().List()) {
    const uint64_t id = listed->record.id;
    // An alteration or a restore may have come since the list was made.
    if (const auto table = shard_.catalog().FindLoaded(id); table.ok())
      busy |= Tend(**table, kept[id] = progress_[id]);
  }
  progress_ = std::move(kept);
  // A failure shows in CheckRoom.
  if (busy) durability_.Flush().IgnoreError();
  return busy;
}

bool Sweeper::Tend(const Catalog::Entry& table, Progress& progress) {
  for (const KeyState key_state : kKeyStates)
    progress.peak[key_state] = std::max<uint64_t>(progress.peak[key_state],
                                                  table.rows->size(key_state));
  const bool over = Trim(*table.rows);

  if (!progress.sweep) progress.sweep = NextSweep(table, progress);
  if (!progress.sweep) return over;
  if (!progress.sweep->compact)
    progress.sweep->rule.max_age_seconds =
        table.record.config.retention.ttl_seconds;
  const auto start = SteadyClock::now();
  const bool ended =
      progress.sweep->Run(shard_, table, start + kTurn).value_or(true);
  const auto now = SteadyClock::now();
  progress.spent += now - start;
  if (ended) {
    progress.sweep.reset();
    progress.rested =
        now + std::max<SteadyClock::duration>(
                  kIdleTime, kRestPerWork * std::exchange(progress.spent, {}));
  }
  return true;
}

// When the disk is nearly full, the largest table that spills and has a policy
// evicts for all the tables that spill.
bool Sweeper::TrimDisk() {
  if (!engine_.spiller().IsNearlyFull()) return false;
  std::vector<Catalog::Table> tables = shard_.catalog().List();
  std::erase_if(tables, [&](const Catalog::Table& table) {
    return !table->loaded() || table->rows->cold().counters().rows == 0 ||
           table->record.config.retention.eviction == Eviction::kNone;
  });
  if (tables.empty()) return false;
  const Catalog::Table largest =
      std::ranges::max(tables, {}, [](const Catalog::Table& table) {
        const ColdTable& cold = table->rows->cold();
        return cold.counters().rows * cold.record_bytes();
      });
  // A server evicts only from its own slots. If those are the smaller ones that
  // it has, they would pay for the others' growth.
  const uint64_t rows = largest->rows->size(kRows);
  const std::shared_ptr<const SlotAssignment> slots = shard_.assignment();
  if (shard_.OwnKeys(*largest->rows, kRows) * slots->held_slots.size() <
      (rows - rows / 64) * slots->own_slots.size())
    return false;
  return Evictor(shard_, *largest, kRows, Cause::kDisk)
             .EvictDownTo(
                 0, std::min<size_t>(rows / 128 + 1, kEvictionsInATurn)) > 0;
}

// Keys fall unevenly, so a table that fits `max_rows` may have more than its
// share here. That is no reason to evict until it grows.
bool Sweeper::Trim(StoredTable& rows) {
  const bool may_be_over = rows.may_be_over().Take();
  // The table is looked up after the flag is taken, so as to see any alteration
  // that set the flag.
  const auto latest = shard_.catalog().FindLoaded(rows.id());
  if (!latest.ok()) return false;
  const Catalog::Entry& table = **latest;
  const uint64_t max_rows = table.record.config.retention.max_rows;
  bool over = false;
  for (const KeyState key_state : kKeyStates) {
    Evictor evictor(shard_, table, key_state, Cause::kMaxRows);
    if (!evictor.IsOverMaxRows() ||
        !(may_be_over || shard_.OwnKeys(*table.rows, key_state) > max_rows))
      continue;
    evictor.KeepToMaxRows(kEvictionsInATurn);
    rows.account(key_state).NoteLoose();
    over = true;
  }
  if (over) table.rows->may_be_over().Set();
  return over;
}

std::optional<Sweep> Sweeper::NextSweep(const Catalog::Entry& table,
                                        Progress& progress) {
  const Sizes sizes = table.rows->sizes();
  const auto has_dwindled = [&](KeyState key_state) {
    return sizes[key_state] <
           progress.peak[key_state] - progress.peak[key_state] / 4;
  };
  if (std::ranges::any_of(kKeyStates, has_dwindled)) {
    progress.peak = sizes;
    return Sweep{.compact = true};
  }
  // Nothing expires from a table that has only been loaded, unless it is
  // altered.
  const uint32_t ttl = table.record.config.retention.ttl_seconds;
  const TableClock& clock = table.rows->clock();
  if (!progress.swept_ttl) progress.swept_ttl = ttl;
  const bool is_due =
      ttl != progress.swept_ttl ||
      (clock.has_run() && clock.ticks() != progress.swept_ticks);
  if (!is_due || SteadyClock::now() < progress.rested) return std::nullopt;
  progress.swept_ttl = ttl;
  progress.swept_ticks = clock.ticks();
  return ttl > 0 ? std::optional(Sweep()) : std::nullopt;
}

}  // namespace sherwood
