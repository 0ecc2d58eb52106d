#include "server/checkpoints/demand.h"

#include "base/saturating.h"
#include "os/machine.h"
#include "server/spill/spill_marks.h"
#include "storage/checkpoint/rows_file.h"

namespace sherwood {

KeyCounts NoKeys(const Shard& shard) {
  KeyCounts counts;
  counts.fill(std::vector<uint64_t>(shard.slot_count()));
  return counts;
}

KeyCounts CountsOf(Shard& shard, const StoredTable& table) {
  KeyCounts counts = NoKeys(shard);
  for (const uint32_t slot : shard.stored().own_slots) {
    const TableUsage usage = shard.slot(slot).Usage(table);
    counts[kRows][slot] = usage.rows;
    counts[kWaiting][slot] = usage.waiting_keys;
  }
  return counts;
}

size_t WithinMachine(const RowMemory& memory, size_t limit_bytes) {
  return std::min(limit_bytes, memory.footprint_bytes() +
                                   std::min(FreeMemoryBytes(), limit_bytes));
}

Demand Demand::Of(Shard& shard, const TableRecord& record,
                  const KeyCounts& counts, std::span<const uint32_t> slots) {
  Demand demand;
  Sizes keys = {};
  for (const KeyState key_state : kKeyStates) {
    std::vector<uint64_t> chosen;
    chosen.reserve(slots.size());
    for (const uint32_t slot : slots)
      keys[key_state] += chosen.emplace_back(counts[key_state][slot]);
    demand.bytes[key_state] =
        LeastBytes(shard.memory(), record, key_state, chosen);
  }
  const RowFormat format(record.config);
  TableUsage usage = {keys[kRows], keys[kWaiting]};
  if (record.config.spill && shard.cold_store().is_open()) {
    usage.cold_rows = usage.rows;
    demand.index_bytes = usage.rows * sizeof(ColdIndex::Entry);
    demand.hot_bytes = std::exchange(demand.bytes[kRows], demand.index_bytes) -
                       demand.index_bytes;
    demand.row_bytes = usage.rows * format.bytes();
    demand.cold_bytes = usage.rows * ColdFile::RecordBytes(format.bytes());
  }
  demand.snapshot_bytes = SnapshotBytesOf(format, usage);
  return demand;
}

Demand Demand::Of(Shard& shard, const Catalog::Entry& table) {
  TableRecord record = table.record;
  record.config.spill = Spills(shard, table);
  return Of(shard, record, CountsOf(shard, *table.rows),
            shard.stored().own_slots);
}

Demand& Demand::operator+=(const Demand& other) {
  for (const KeyState key_state : kKeyStates)
    bytes[key_state] += other.bytes[key_state];
  snapshot_bytes += other.snapshot_bytes;
  index_bytes += other.index_bytes;
  hot_bytes += other.hot_bytes;
  row_bytes += other.row_bytes;
  cold_bytes += other.cold_bytes;
  return *this;
}

size_t Demand::MemoryBytes(const RowMemory& memory) const {
  return bytes[kRows] + bytes[kWaiting] +
         std::min<size_t>(hot_bytes, SpillMarks(memory).floor);
}

// The rows that memory has room for go to snapshots, and the rest to files.
absl::Status Demand::CheckDisk(Shard& shard, const Durability& durability,
                               double live_share) const {
  const size_t mark = SpillMarks(shard.memory()).start;
  const size_t room = SaturatingSub(mark, bytes[kRows] + bytes[kWaiting]);
  const double hot_share =
      room >= hot_bytes
          ? 1
          : static_cast<double>(room) / static_cast<double>(hot_bytes);
  const auto file_bytes = static_cast<uint64_t>(
      (1 - hot_share) * static_cast<double>(cold_bytes) / live_share);
  if (const uint64_t limit = shard.cold_store().limit_bytes();
      file_bytes > limit)
    return absl::ResourceExhaustedError(absl::StrCat(
        "the cold rows need a --disk-limit of ", (file_bytes >> 20) + 1,
        " MiB, and this server's is ", limit >> 20,
        " MiB: raise that, add shards, or drop a table"));
  const auto hot_snapshot_bytes =
      static_cast<uint64_t>(hot_share * static_cast<double>(row_bytes));
  return durability.CheckDiskFor(snapshot_bytes + hot_snapshot_bytes,
                                 file_bytes);
}

}  // namespace sherwood
