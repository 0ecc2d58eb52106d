#include "server/durability/snapshot.h"

#include <memory>

#include "base/status.h"
#include "server/durability/cold_summary.h"
#include "server/engine/load.h"
#include "server/slots/shard_capture.h"
#include "storage/blob/file_store.h"

namespace sherwood {
namespace {

// A table as a summary has it.
struct Summarized {
  Catalog::Table table;  // Null if it has been dropped.
  KeyCounts counts;      // The keys that are in memory.
  ColdSummary cold;
};

Summarized GetTable(Decoder& in, Shard& shard, uint64_t file_bytes,
                    std::vector<size_t>& row_bytes) {
  Summarized own = {shard.catalog().Find(in.Get<uint64_t>()).value_or(nullptr)};
  row_bytes.push_back(in.Get<uint32_t>());
  if (own.table != nullptr)
    own.counts.fill(std::vector<uint64_t>(shard.slot_count()));
  // Version 1 has only the totals.
  const std::span<const uint32_t> slots = shard.stored().own_slots;
  for (const uint32_t slot : in.version() > 1 ? slots : slots.first(1)) {
    for (const KeyState key_state : kKeyStates) {
      const auto count = in.Get<uint64_t>();
      in.Require(count <= file_bytes / sizeof(Key));
      if (own.table != nullptr && in.version() > 1)
        own.counts[key_state][slot] = count;
    }
  }
  const TableTime time = in.GetTime();
  if (in.version() > 1) own.cold = ColdSummary::Decode(in, slots.size());
  if (own.table == nullptr) return own;
  in.Require(row_bytes.back() == own.table->rows->row_bytes());
  own.table->rows->clock().Set(time);
  return own;
}

void PutTable(Encoder& out, const Catalog::Entry& table,
              const ShardCapture& capture, uint32_t tag,
              const ColdFiles& files) {
  out.Put(table.record.id);
  out.Put(static_cast<uint32_t>(table.rows->row_bytes()));
  for (const TableUsage& usage : capture.usages(tag)) {
    out.Put(usage.rows - usage.cold_rows);
    out.Put(usage.waiting_keys);
  }
  out.Put(capture.time(tag));
  ColdSummary cold = {{}, table.rows->hash_seed(), capture.cold_digests(tag)};
  for (const auto& file : files) {
    if (file->table_id() == table.record.id && file->bytes() > 0)
      cold.files.push_back(file->description());
  }
  std::ranges::sort(cold.files, {}, &ColdFile::Description::first);
  cold.Encode(out);
}

absl::Status AdoptColdFiles(Shard& shard, StoredTable& table,
                            const ColdSummary& cold) {
  if (cold.files.empty()) return absl::OkStatus();
  if (!table.cold().files()->empty())
    return absl::DataLossError("it has a table twice");
  table.SetHashSeed(cold.hash_seed);
  for (const ColdFile::Description& file : cold.files)
    RETURN_IF_ERROR(table.cold().Adopt(shard.cold_store(), file));
  for (size_t i = 0; const uint32_t slot : shard.stored().own_slots) {
    if (const uint64_t digest = cold.digests[i++]; digest != 0)
      shard.cold_cell(slot, table).LoadDigest(digest);
  }
  return absl::OkStatus();
}

absl::Status LoadColdIndex(Engine& engine, StoredTable& table,
                           std::span<const uint64_t> runs) {
  Shard& shard = engine.shard();
  engine.room_maker().BeforeLoad();
  const bool makes_sense =
      ColdRuns::ForEach(runs, [&](uint64_t slot, ColdIndex::Entries entries) {
        return std::ranges::binary_search(shard.stored().own_slots, slot) &&
               shard.cold_cell(static_cast<uint32_t>(slot), table)
                   .LoadIndex(entries);
      });
  return makes_sense
             ? absl::OkStatus()
             : absl::DataLossError("its index of cold rows makes no sense");
}

}  // namespace

absl::StatusOr<uint64_t> WriteSnapshot(FileSystem& files,
                                       const std::string& path, Shard& shard,
                                       const std::stop_token& stop,
                                       std::atomic<uint64_t>& done_bytes) {
  ASSIGN_OR_RETURN(auto file, CreateFileBlob(files, path));
  RowsWriter writer(std::move(file), kSnapshotKind, /*has_index=*/false);
  Encoder summary;
  std::unique_ptr<ShardCapture> capture;
  ColdStore& store = shard.cold_store();
  ColdFiles named;
  // A table made meanwhile would have writes in neither this nor the log after.
  shard.catalog().Frozen([&](const std::vector<Catalog::Table>& tables) {
    std::vector<ShardCapture::Source> sources;
    sources.reserve(tables.size());
    for (const Catalog::Table& table : tables) sources.push_back({table});
    named = store.BeginSnapshot([&] {
      capture = std::make_unique<ShardCapture>(
          shard, shard.stored().own_slots, sources, writer,
          [&](const SlotHistory& history) { history.Encode(summary); });
    });
    summary.PutCount(tables.size());
    for (uint32_t tag = 0; tag < tables.size(); ++tag)
      PutTable(summary, *tables[tag], *capture, tag, named);
  });
  RETURN_IF_ERROR(capture->Run(stop, done_bytes));
  capture = nullptr;
  RETURN_IF_ERROR(store.Sync(named));
  ASSIGN_OR_RETURN(const uint64_t size, writer.Finish(summary.bytes));
  store.EndSnapshot();
  return size;
}

absl::StatusOr<uint64_t> LoadSnapshot(FileSystem& files,
                                      const std::string& path, Engine& engine) {
  Shard& shard = engine.shard();
  ASSIGN_OR_RETURN(auto frames, FrameReader::Open(files, path, kSnapshotKind));
  ASSIGN_OR_RETURN(RowsReader reader,
                   RowsReader::Open(std::move(frames), /*is_snapshot=*/true));
  const std::vector<uint32_t>& slots = shard.stored().own_slots;
  Decoder in = reader.summary().decoder();
  std::vector<SlotHistory> histories;
  while (histories.size() < slots.size())
    histories.push_back(SlotHistory::Decode(in));
  std::vector<Summarized> tables;
  std::vector<size_t> row_bytes;
  for (uint32_t left = in.GetCount(20); left > 0 && in.ok(); --left)
    tables.push_back(GetTable(in, shard, reader.size(), row_bytes));
  if (!in.ok() || !in.done())
    return Damaged(path, "it does not fit the catalog");

  const auto count = [&](const RowsChunk& chunk) {
    if (auto& [table, counts, cold] = tables[chunk.tag]; table != nullptr)
      CountKeys(chunk, counts);
    return absl::OkStatus();
  };
  if (in.version() == 1) RETURN_IF_ERROR(reader.ReadAll(row_bytes, count));
  // The files are adopted before any row is loaded, and so before any is
  // spilled.
  for (const auto& [table, counts, cold] : tables) {
    if (table != nullptr)
      RETURN_IF_ERROR(Within(path, AdoptColdFiles(shard, *table->rows, cold)));
  }
  for (const auto& [table, counts, cold] : tables) {
    for (size_t i = 0; table != nullptr && i < slots.size(); ++i)
      ReserveRows(engine, *table->rows, slots[i], counts);
  }
  RETURN_IF_ERROR(reader.ReadAll(row_bytes, [&](const RowsChunk& chunk) {
    const Catalog::Table& table = tables[chunk.tag].table;
    if (table == nullptr) return absl::OkStatus();
    return Within(
        path,
        chunk.cold_runs.empty()
            ? LoadRows(engine, table, chunk.key_state, chunk.keys, chunk.rows)
            : LoadColdIndex(engine, *table->rows, chunk.cold_runs));
  }));
  for (size_t i = 0; i < slots.size(); ++i)
    shard.slot(slots[i]).SetHistory(std::move(histories[i]));
  return reader.size();
}

}  // namespace sherwood
