#include "server/durability/snapshot.h"

#include <memory>

#include "core/status.h"
#include "server/shard/shard_capture.h"

namespace sherwood {

absl::StatusOr<uint64_t> WriteSnapshot(FileSystem& files,
                                       const std::string& path, Shard& shard,
                                       const std::stop_token& stop,
                                       std::atomic<uint64_t>& done_bytes) {
  ASSIGN_OR_RETURN(auto file,
                   FrameWriter::Create(files, path, kSnapshotKind));
  RowsWriter writer(std::move(file));
  Encoder summary;
  std::unique_ptr<ShardCapture> capture;
  // A table made meanwhile would have writes in neither this nor the log after.
  shard.catalog().Frozen([&](const std::vector<Catalog::Table>& tables) {
    std::vector<ShardCapture::Source> sources;
    sources.reserve(tables.size());
    for (const Catalog::Table& table : tables)
      sources.push_back({table, Capture::kSnapshot});
    capture = std::make_unique<ShardCapture>(
        shard, shard.stored().own_slots, sources, writer,
        [&](const SlotHistory& history) { history.Encode(summary); });
    summary.PutCount(tables.size());
    for (uint32_t tag = 0; tag < tables.size(); ++tag) {
      summary.Put(tables[tag]->record.id);
      summary.Put(static_cast<uint32_t>(tables[tag]->rows->row_bytes()));
      summary.Put(capture->usage(tag).rows);
      summary.Put(capture->usage(tag).waiting_keys);
      summary.Put(capture->time(tag));
    }
  });
  RETURN_IF_ERROR(capture->Run(stop, done_bytes));
  capture = nullptr;
  return writer.Finish(summary.bytes);
}

absl::StatusOr<uint64_t> LoadSnapshot(FileSystem& files,
                                      const std::string& path, Shard& shard) {
  ASSIGN_OR_RETURN(RowsReader reader,
                   RowsReader::Open(files, path, kSnapshotKind));
  const std::vector<uint32_t>& slots = shard.stored().own_slots;
  Decoder in = reader.summary().decoder();
  std::vector<SlotHistory> histories;
  while (histories.size() < slots.size())
    histories.push_back(SlotHistory::Decode(in));
  // A server of an elastic cluster has rows in only some.
  std::vector<uint32_t> filled;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (histories[i].end().epoch != 0) filled.push_back(slots[i]);
  }
  std::vector<Catalog::Table> tables(in.GetCount(20));
  std::vector<size_t> row_bytes;
  for (Catalog::Table& table : tables) {
    table = shard.catalog().Find(in.Get<uint64_t>()).value_or(nullptr);
    row_bytes.push_back(in.Get<uint32_t>());
    const TableUsage usage = {in.Get<uint64_t>(), in.Get<uint64_t>()};
    const TableTime time = in.GetTime();
    if (table == nullptr) continue;
    in.Require(row_bytes.back() == table->rows->row_bytes() &&
               usage.rows <= reader.size() / table->rows->row_bytes() &&
               usage.waiting_keys <= reader.size() / sizeof(Key));
    table->rows->clock().Set(time);
    for (size_t i = 0; in.ok() && i < filled.size(); ++i)
      shard.Reserve(*table, filled[i], usage, filled.size());
  }
  if (!in.ok() || !in.done())
    return Damaged(path, "it does not fit the catalog");

  RETURN_IF_ERROR(
      reader.Read(row_bytes, std::nullopt, [&](const RowsChunk& chunk) {
        const Catalog::Table& table = tables[chunk.tag];
        return table ? Within(path, shard.Load(table, chunk.tier, chunk.keys,
                                               chunk.rows))
                     : absl::OkStatus();
      }));
  for (size_t i = 0; i < slots.size(); ++i)
    shard.slot(slots[i]).Exclusive(
        [&](SlotHistory& history) { history = std::move(histories[i]); });
  return reader.size();
}

}  // namespace sherwood
