#include "server/spill/live_rows.h"

#include <algorithm>
#include <bit>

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
                        uint32_t& phase, ColdReads& reads) {
  const uint64_t rows = std::max<uint64_t>(table.cold().counters().rows, 1);
  count = std::clamp<uint64_t>(count, 1, rows);
  // Neighbours are of much the same age, so there must be many runs.
  const uint64_t longest_run = std::clamp<uint64_t>(count / 32, 1, 24);
  // With a power of two, samples of different sizes still share one rotation.
  const uint64_t stride = std::bit_floor(rows * longest_run / count);
  const uint64_t length = (stride * count + rows - 1) / rows;

  std::vector<ColdRun> runs;
  // This bounds the work on files that are mostly garbage.
  const size_t most_runs = (4 * count + 4096) / length;
  for (const auto files = table.cold().files(); const auto& file : *files) {
    const uint64_t end = file->end();
    for (uint64_t at = file->first(); at < end && runs.size() < most_runs;) {
      const uint64_t offset = (at - phase) % stride;
      if (offset < length)
        runs.push_back(
            {file, static_cast<uint32_t>(at),
             static_cast<uint32_t>(std::min(at + length - offset, end))});
      at += stride - offset;
    }
  }
  phase += static_cast<uint32_t>(length);
  return ReadLiveRows(shard, table, runs, reads);
}

}  // namespace sherwood
