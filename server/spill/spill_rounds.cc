#include "server/spill/spill_rounds.h"

#include <algorithm>
#include <bit>

#include "base/pooled_array.h"
#include "base/sleep.h"
#include "base/status.h"
#include "server/spill/live_rows.h"
#include "server/spill/spill_counts.h"

namespace sherwood {
namespace {

constexpr size_t kRowsPerVictim = 8;
// A round surveys no more than this.
constexpr size_t kMostSurveyedRows = 64 << 10;
constexpr size_t kMostSurveyedBytes = 32 << 20;
// Recency ticks this often while the hot rows turn over once.
constexpr size_t kTicksPerTurnover = 16;

// About how long the row will go unused. A key that has occurred ten times as
// often may rest ten times as long, up to a point, so that one which has gone
// out of use does leave. Ties go by the last write.
uint32_t ColdnessOf(uint8_t age, RowMetadata metadata, uint64_t now) {
  constexpr uint32_t kMostWeight = 32;
  // The latest rows come last, since their pushes may be on the way.
  const uint32_t rest =
      age < 2 ? age
              : (age + 1) * 255 /
                    std::clamp<uint32_t>(metadata.count, 1, kMostWeight);
  return rest << 16 | std::min<uint64_t>(metadata.AgeAt(now), UINT16_MAX);
}

}  // namespace

absl::Status SpillRounds::Run(std::span<const Catalog::Table> tables,
                              const std::stop_token& stop) {
  Totals hot;
  for (const Catalog::Table& table : tables) {
    StoredTable& rows = *table->rows;
    rows.cold().set_recency(&recency());
    const size_t count = SpillCounts(rows).hot_rows;
    hot.rows += count;
    hot.bytes += count * rows.row_bytes();
  }
  shard_.memory().NoteTight();
  const std::vector<uint32_t> passed = Choose(tables, hot);

  absl::Status status;
  for (std::span<const Candidate> rest = candidates_;
       status.ok() && !rest.empty();) {
    const auto end =
        std::ranges::upper_bound(rest, rest[0].table, {}, &Candidate::table);
    status = Spill(*tables[rest[0].table]->rows, {rest.begin(), end}, stop);
    rest = {end, rest.end()};
  }
  if (bytes_since_tick_ >= hot.bytes / kTicksPerTurnover) {
    bytes_since_tick_ = 0;
    recency().Tick();
  }
  for (const uint32_t slot : passed) {
    for (const Catalog::Table& table : tables)
      shard_.cell(slot, *table->rows).Compact();
  }

  if (!status.ok())
    return absl::UnavailableError(
        absl::StrCat("rows cannot be spilled: ", status.message()));
  return candidates_.empty() ? NothingToSpill() : absl::OkStatus();
}

Recency& SpillRounds::recency() {
  if (recency_ == nullptr) {
    RowMemory& memory = shard_.memory();
    recency_ = std::make_unique<Recency>(
        std::clamp<size_t>(memory.committed_bytes() / 100, 1024, 1 << 30));
    recency_claim_.emplace(memory.AccountOf("recency of rows"),
                           recency_->bytes());
  }
  return *recency_;
}

std::vector<uint32_t> SpillRounds::Choose(
    std::span<const Catalog::Table> tables, Totals hot) {
  // A large slot is surveyed in parts, each a run of hashes.
  const std::vector<uint32_t>& slots = shard_.stored().own_slots;
  const size_t held =
      std::max<size_t>(shard_.assignment()->held_slots.size(), 1);
  const size_t parts = 4 *
                           std::max(hot.rows / kMostSurveyedRows,
                                    hot.bytes / kMostSurveyedBytes) /
                           held +
                       1;
  // Each table's victims are one write, which should not be tiny.
  const size_t least_bytes =
      std::min<size_t>(256 << 10, shard_.memory().limits().margin_bytes() / 4);
  const size_t enough_bytes = std::clamp(
      hot.bytes / 8, kRowsPerVictim * least_bytes, kMostSurveyedBytes);

  candidates_.clear();
  std::vector<uint32_t> passed;
  size_t bytes = 0;
  for (size_t left = slots.size() * parts;
       left > 0 && bytes <= enough_bytes &&
       candidates_.size() < kMostSurveyedRows;
       --left) {
    const uint64_t last = hash_ + std::min(UINT64_MAX / parts, ~hash_);
    bytes += Survey(tables, slots[slot_index_], hash_, last);
    hash_ = last + 1;
    if (hash_ != 0) continue;
    passed.push_back(slots[slot_index_]);
    slot_index_ = (slot_index_ + 1) % slots.size();
  }
  if (candidates_.empty()) return passed;

  const size_t found = candidates_.size();
  const size_t count = std::min(
      found, std::max(found / kRowsPerVictim, found * least_bytes / bytes) + 1);
  std::ranges::nth_element(
      candidates_, candidates_.begin() + static_cast<ptrdiff_t>(count - 1),
      std::greater(), &Candidate::coldness);
  candidates_.resize(count);
  std::ranges::sort(candidates_, {}, [](const Candidate& c) {
    return uint32_t{c.table} << 16 | c.slot;
  });
  return passed;
}

// Returns the bytes of the rows that it has made candidates.
size_t SpillRounds::Survey(std::span<const Catalog::Table> tables,
                           uint32_t slot, uint64_t first, uint64_t last) {
  static_assert(kMaxTables <= UINT16_MAX && kMaxSlots <= UINT16_MAX);
  size_t bytes = 0;
  for (size_t i = 0; i < tables.size(); ++i) {
    StoredTable& table = *tables[i]->rows;
    const uint64_t now = table.clock().ticks();
    shard_.cold_cell(slot, table)
        .SurveyHot(
            first, last, [&](Key key, uint64_t hash, RowMetadata metadata) {
              candidates_.push_back(
                  {ColdnessOf(recency_->AgeOf(hash), metadata, now),
                   static_cast<uint16_t>(i), static_cast<uint16_t>(slot), key});
              bytes += table.row_bytes();
            });
  }
  return bytes;
}

absl::Status SpillRounds::Spill(StoredTable& table,
                                std::span<const Candidate> victims,
                                const std::stop_token& stop) {
  RETURN_IF_ERROR(AwaitDiskRoom(
      ColdFile::MostBytesFor(victims.size() * table.cold().record_bytes()),
      stop));
  std::vector<Key> keys(victims.size());
  std::ranges::transform(victims, keys.begin(), &Candidate::key);
  const PooledArray<std::byte> bytes(keys.size() * table.row_bytes());
  std::span<std::byte> room = bytes.span();
  std::vector<ColdRow> rows;
  rows.reserve(keys.size());
  ForEachSlotRun(shard_, std::span(keys), std::identity(),
                 [&](uint32_t slot, std::span<const Key> run) {
                   shard_.cold_cell(slot, table).CopyOut(run, room, rows);
                 });

  const uint64_t now = table.clock().ticks();
  ColdAges ages = {now, SteadyClock::now()};
  for (const ColdRow& row : rows)
    ages.oldest_write = OlderOf(ages.oldest_write, row, now);
  ASSIGN_OR_RETURN(const std::vector<ColdPlace> places,
                   table.cold().Append(shard_.cold_store(), ColdTable::kSpilled,
                                       rows, ages));

  std::span<const ColdPlace> rest = places;
  ForEachSlotRun(shard_, std::span(rows), &ColdRow::key,
                 [&](uint32_t slot, std::span<const ColdRow> run) {
                   shard_.cold_cell(slot, table).Spill(run, rest);
                   rest = rest.subspan(run.size());
                 });
  bytes_since_tick_ += rows.size() * table.row_bytes();
  return absl::OkStatus();
}

// This waits a while, if cleaning and the next snapshot would make room.
absl::Status SpillRounds::AwaitDiskRoom(uint64_t bytes,
                                        const std::stop_token& stop) {
  const ColdStore& store = shard_.cold_store();
  for (const auto deadline = SteadyClock::now() + kDiskPatience / 2;;) {
    const ColdUsage usage = store.Measure();
    if (usage.HasRoomToSpill(bytes)) return absl::OkStatus();
    if ((usage.WantsCleaning() || usage.file_bytes() > usage.active_bytes) &&
        usage.live_bytes < usage.room_bytes && SteadyClock::now() < deadline &&
        Sleep(stop, std::chrono::milliseconds(10)))
      continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        store.path(), " has ", usage.file_bytes() >> 20, " MiB, and ",
        usage.limit_bytes == store.limit_bytes()
            ? "is at its --disk-limit: raise that"
            : "its disk is full: make room there",
        ", or shrink or drop a table"));
  }
}

}  // namespace sherwood
