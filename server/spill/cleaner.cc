#include "server/spill/cleaner.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/sleep.h"
#include "base/status.h"
#include "server/spill/spill_marks.h"

namespace sherwood {
namespace {

constexpr auto kCleanerIdles = std::chrono::milliseconds(50);
constexpr auto kRestAfterFailure = std::chrono::seconds(10);
constexpr auto kRestAfterDamage = std::chrono::hours(1);

}  // namespace

Cleaner::Cleaner(Shard& shard)
    : shard_(shard), thread_(std::bind_front(&Cleaner::Run, this)) {}

void Cleaner::Run(const std::stop_token& stop) {
  for (bool is_busy = true;
       is_busy ? !stop.stop_requested() : Sleep(stop, kCleanerIdles);) {
    std::vector<Catalog::Table> tables = shard_.catalog().List();
    std::erase_if(tables, [](const Catalog::Table& table) {
      return table->rows->cold().files()->empty();
    });
    is_busy = false;
    for (const Catalog::Table& table : tables) {
      if (!table->record.config.spill) is_busy |= Refill(*table->rows);
      table->rows->cold().RetireEmptyFiles();
    }
    shard_.cold_store().Collect();
    is_busy |= CleanEmptiest(tables, stop);
  }
}

bool Cleaner::CleanEmptiest(std::span<const Catalog::Table> tables,
                            const std::stop_token& stop) {
  const ColdUsage usage = shard_.cold_store().usage();

  StoredTable* table = nullptr;
  std::shared_ptr<ColdFile> emptiest;
  double least_share = usage.WantsCleaning() ? 0.95 : 0;
  const auto now = SteadyClock::now();
  for (const Catalog::Table& each : tables) {
    for (const auto files = each->rows->cold().files();
         const auto& file : *files) {
      // Its rows would be padded to whole blocks again.
      const double share = file->notes().has_failed
                               ? -1
                               : static_cast<double>(ColdFile::MostBytesFor(
                                     file->live_bytes())) /
                                     static_cast<double>(file->bytes() + 1);
      if (share < least_share && now >= file->notes().rests_until)
        std::tie(least_share, table, emptiest) =
            std::tuple(share, each->rows.get(), file);
    }
  }
  // Past the limit, cleaning goes on only when no file is on its way out.
  if (table == nullptr ||
      (usage.file_bytes() > usage.active_bytes &&
       usage.file_bytes() + ColdFile::MostBytesFor(emptiest->live_bytes()) >
           std::max(usage.room_bytes, shard_.cold_store().limit_bytes())))
    return false;

  ColdFile::Notes& notes = emptiest->notes();
  table->cold().Seal(*emptiest);
  absl::Status status;
  // Damage does not stop the other runs, and may affect only garbage.
  for (ColdRun run = ColdRun::From(emptiest, emptiest->first());
       run.first < run.end && notes.live > 0 && !stop.stop_requested() &&
       (status.ok() || absl::IsDataLoss(status));
       run = ColdRun::From(emptiest, run.end)) {
    if (const absl::Status moved = Relocate(*table, run); !moved.ok())
      status = moved;
  }
  if (notes.live == 0) return true;
  // The first time, the rest may be rows that were being spilled meanwhile.
  if (status.ok() && !stop.stop_requested() &&
      notes.rests_until != SteadyClock::time_point())
    status = absl::DataLossError(emptiest->path() +
                                 " is damaged: some of its rows are blank");
  notes.rests_until =
      SteadyClock::now() +
      (absl::IsDataLoss(status) ? kRestAfterDamage : kRestAfterFailure);
  if (!status.ok())
    spdlog::error("cannot clean a file of cold rows: {}",
                  std::string(status.message()));
  return status.ok();
}

absl::Status Cleaner::Relocate(StoredTable& table, const ColdRun& run) {
  ColdReads reads;
  LiveRows live = ReadLiveRows(shard_, table, {&run, 1}, reads);
  const uint64_t now = table.clock().ticks();
  ColdAges ages = {now, run.file->ages().spilled_at};
  std::vector<ColdRow> rows;
  rows.reserve(live.records.size());
  for (const ColdRecord* record : live.records) {
    rows.push_back(*record);
    ages.oldest_write = OlderOf(ages.oldest_write, *record, now);
  }
  ASSIGN_OR_RETURN(const std::vector<ColdPlace> places,
                   table.cold().Append(shard_.cold_store(), ColdTable::kCleaned,
                                       rows, ages));
  std::span<const ColdPlace> rest = places;
  ForEachSlotRun(shard_, std::span(live.records), &ColdRecord::key,
                 [&](uint32_t slot, ColdCell::Records records) {
                   shard_.cold_cell(slot, table).Relocate(records, rest);
                   rest = rest.subspan(records.size());
                 });
  return live.status;
}

bool Cleaner::Refill(StoredTable& table) {
  const RowMemory& memory = shard_.memory();
  const auto files = table.cold().files();
  const auto has_rows = [](const std::shared_ptr<ColdFile>& file) {
    return file->notes().live > 0 &&
           SteadyClock::now() >= file->notes().rests_until;
  };
  const auto file = std::ranges::find_if(*files, has_rows);
  if (file == files->end()) return false;
  for (ColdRun run = ColdRun::From(*file, (*file)->first());
       run.first < run.end; run = ColdRun::From(*file, run.end)) {
    if (memory.committed_bytes() >= SpillMarks(memory).refill) return false;
    ColdReads reads;
    LiveRows live = ReadLiveRows(shard_, table, {&run, 1}, reads);
    ForEachSlotRun(shard_, std::span(live.records), &ColdRecord::key,
                   [&](uint32_t slot, ColdCell::Records records) {
                     shard_.cold_cell(slot, table).Promote(records);
                   });
  }
  if (has_rows(*file))
    (*file)->notes().rests_until = SteadyClock::now() + kRestAfterFailure;
  return true;
}

}  // namespace sherwood
