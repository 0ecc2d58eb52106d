#include "server/spill/live_rows.h"

#include <algorithm>

namespace sherwood {

ColdRun ColdRun::From(std::shared_ptr<ColdFile> file, uint32_t first) {
  const size_t most = std::min<size_t>((1 << 20) / file->record_bytes(), 4096);
  const auto end = static_cast<uint32_t>(
      std::min<size_t>(first + most, std::max(first, file->end())));
  return {std::move(file), first, end};
}

LiveRows ReadLiveRows(Shard& shard, StoredTable& table,
                      std::span<const ColdRun> runs, ColdReads& reads) {
  for (const auto& [file, first, end] : runs)
    reads.WantRun(table.cold(), file, first, end);
  reads.Fetch();
  LiveRows live;
  std::vector<const ColdRecord*> whole;
  for (const auto& [file, first, end] : runs)
    live.status.Update(reads.GetRun(table.cold(), first, end, whole));
  ForEachSlotRun(shard, std::span(whole), &ColdRecord::key,
                 [&](uint32_t slot, ColdCell::Records run) {
                   shard.cold_cell(slot, table).FindLive(run, live.records);
                 });
  return live;
}

LiveRows SampleLiveRows(Shard& shard, StoredTable& table, size_t count,
                        uint64_t random, ColdReads& reads) {
  // Neighbours are of much the same age, so there must be many runs.
  constexpr uint32_t kRunRecords = 16;
  const uint64_t stride = std::max<uint64_t>(
      table.cold().counters().rows * kRunRecords / std::max<size_t>(count, 1),
      kRunRecords);
  std::vector<ColdRun> runs;
  uint64_t skipped = stride > kRunRecords ? random % stride : 0;
  for (const auto files = table.cold().files(); const auto& file : *files) {
    const uint32_t end = file->end();
    uint64_t first = file->first() + skipped;
    for (; first < end && runs.size() * kRunRecords < 4 * count + 4096;
         first += stride)
      runs.push_back({file, static_cast<uint32_t>(first),
                      static_cast<uint32_t>(
                          std::min<uint64_t>(first + kRunRecords, end))});
    if (first < end) break;
    skipped = first - end;
  }
  return ReadLiveRows(shard, table, runs, reads);
}

}  // namespace sherwood
