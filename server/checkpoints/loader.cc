#include "server/checkpoints/loader.h"

#include <spdlog/spdlog.h>

#include "core/settings.h"
#include "server/checkpoints/restorer.h"

namespace sherwood {
namespace {

constexpr size_t kFlushEveryBytes = 4 << 20;
constexpr size_t kKeysPerWrite = 4096;

// The start of each row, which for a table with no optimizer state is all.
Bytes StartsOf(Bytes rows, size_t from_bytes, size_t to_bytes,
               std::vector<std::byte>& buffer) {
  if (from_bytes == to_bytes) return rows;
  buffer.clear();
  for (; !rows.empty(); rows = rows.subspan(from_bytes))
    buffer.insert(buffer.end(), rows.data(), rows.data() + to_bytes);
  return buffer;
}

// The furthest of the servers' clocks that these keys were written by.
TableTime TimeFor(const Manifest& manifest, const Manifest::Table& table,
                  const KeyRange& keys) {
  TableTime furthest;
  keys.ForEachSlot(manifest.slots(), [&](uint32_t slot) {
    const TableTime time = table.clocks[manifest.owners[slot]];
    if (time.ticks >= furthest.ticks) furthest = time;
  });
  return furthest;
}

}  // namespace

Loader::Loader(Shard& shard, CheckpointDirectory directory, Saver& saver,
               const Durability& durability)
    : shard_(shard),
      directory_(std::move(directory)),
      saver_(saver),
      durability_(durability),
      thread_(std::bind_front(&Loader::Run, this)) {}

absl::StatusOr<TaskProgress> Loader::Poll(
    std::span<const uint64_t> table_ids) const {
  TaskProgress progress = {true, done_bytes_, 0,
                           activity_ + durability_.activity()};
  for (const uint64_t id : table_ids) {
    ASSIGN_OR_RETURN(const Catalog::Table table, shard_.catalog().Find(id));
    RETURN_IF_ERROR(
        Within(absl::StrCat("table '", table->record.config.name, "'"),
               table->failure()));
    progress.finished &= table->loaded();
    if (table->loaded() &&
        table->loading.holds != table->record.origin.checkpoint.id)
      return absl::DataLossError(
          absl::StrCat("the server has restarted and lost table '",
                       table->record.config.name, "', so restore it again"));
  }
  return progress;
}

void Loader::Run(const std::stop_token& stop) {
  while (shard_.catalog().AwaitLoad(stop)) {
    // Ids, since holding a table that is replaced would keep its rows.
    std::vector<uint64_t> wanted;
    for (const Catalog::Table& table : shard_.catalog().List()) {
      if (table->needs_load()) wanted.push_back(table->record.id);
    }
    std::vector<std::pair<uint64_t, Origin>> loaded;
    for (const uint64_t id : wanted) {
      const Catalog::Table table = shard_.catalog().Find(id).value_or(nullptr);
      if (table == nullptr) continue;
      const absl::Status status = Load(table, stop);
      if (stop.stop_requested()) return;
      if (status.ok()) {
        loaded.emplace_back(id, table->record.origin);
      } else {
        Finish(id, table->record.origin, status);
      }
    }
    checkpoint_ = nullptr;
    const absl::Status persisted = durability_.Persist(stop);
    if (stop.stop_requested()) return;
    for (const auto& [id, origin] : loaded) Finish(id, origin, persisted);
  }
}

absl::Status Loader::Load(const Catalog::Table& table,
                          const std::stop_token& stop) {
  const TableRecord& record = table->record;
  const CheckpointRef& source = record.origin.checkpoint;
  if (std::exchange(restore_id_, record.origin.restore_id) !=
      record.origin.restore_id)
    done_bytes_ = 0;

  if (checkpoint_ == nullptr || checkpoint_->ref().id != source.id) {
    ASSIGN_OR_RETURN(Checkpoint opened, Checkpoint::Open(directory_, source));
    checkpoint_ = std::make_unique<Checkpoint>(std::move(opened));
  }
  ASSIGN_OR_RETURN(const Manifest::Table* saved,
                   checkpoint_->Find(record.config.name));
  const RowFormat saved_format(saved->config);
  const RowFormat& format = table->rows->format();
  const bool is_exact = SameButForAlterations(saved->config, record.config);
  if (saved_format.dim() != format.dim() ||
      saved_format.dtype() != format.dtype() ||
      !(is_exact || std::holds_alternative<Sgd>(record.config.optimizer)))
    return Invalid("the table does not fit checkpoint '", source.name, "'");

  // Until this ends, the rows are of no one checkpoint.
  const TableList::Loading& before = table->loading;
  const uint64_t base = before.BaseFor(restore_id_);
  if (before.holds != 0)
    RETURN_IF_ERROR(shard_.catalog().SetLoading(
        record.id,
        {before.available, base, before.finished_restore, restore_id_}));
  table->rows->clock().Set(
      TimeFor(checkpoint_->manifest(), *saved, KeysOf(shard_)));
  const bool had_rows =
      table->rows->size(kRows) + table->rows->size(kWaiting) > 0;
  for (const uint32_t slot : shard_.own_slots()) {
    shard_.Reserve(*table, slot, saved->usage, shard_.slot_map().slots());
    ++activity_;
  }
  std::vector<std::byte> buffer;
  Checkpoint::Stale stale;
  RETURN_IF_ERROR(checkpoint_->Read(
      {record.config.name, KeysOf(shard_), base},
      [&](const RowsChunk& chunk) {
        done_bytes_ += chunk.file_bytes;
        return Apply(table, chunk.tier, chunk.keys,
                     StartsOf(chunk.rows, saved_format.bytes(chunk.tier),
                              format.bytes(chunk.tier), buffer),
                     stop);
      },
      had_rows ? &stale : nullptr));
  for (const Tier tier : kTiers)
    RETURN_IF_ERROR(EraseStale(table, tier, stale, stop));
  if (is_exact && !before.available) saver_.StartFrom(*table, source);
  return absl::OkStatus();
}

absl::Status Loader::Apply(const Catalog::Table& table, Tier tier,
                           std::span<const Key> keys, Bytes rows,
                           const std::stop_token& stop) {
  if (stop.stop_requested()) return absl::CancelledError("it was cancelled");
  RETURN_IF_ERROR(shard_.catalog().Find(table->record.id).status());
  const size_t row_bytes = keys.empty() ? 0 : rows.size() / keys.size();
  for (size_t first = 0, count = 0; first < keys.size(); first += count) {
    count = std::min(kKeysPerWrite, keys.size() - first);
    RETURN_IF_ERROR(
        shard_.Load(table, tier, keys.subspan(first, count),
                    rows.subspan(first * row_bytes, count * row_bytes)));
    unflushed_bytes_ += count * (sizeof(Key) + row_bytes);
    if (unflushed_bytes_ < kFlushEveryBytes) continue;
    unflushed_bytes_ = 0;
    RETURN_IF_ERROR(durability_.Flush());
  }
  ++activity_;
  return absl::OkStatus();
}

absl::Status Loader::EraseStale(const Catalog::Table& table, Tier tier,
                                const Checkpoint::Stale& stale,
                                const std::stop_token& stop) {
  std::vector<uint32_t> slots;
  stale.range.ForEachSlot(shard_.slot_map().slots(),
                          [&](uint32_t slot) { slots.push_back(slot); });
  for (const uint32_t slot : slots) {
    for (std::optional<Key> after;;) {
      std::vector<Key> keys = shard_.slot(slot).Shared([&](const SlotHistory&) {
        return table->rows->map(slot, tier)
            .keys()
            .KeysAfter(after, 4 * kKeysPerWrite);
      });
      if (keys.empty()) break;
      after = keys.back();
      std::erase_if(keys, [&](Key key) { return !stale.Has(key); });
      RETURN_IF_ERROR(Apply(table, tier, keys, {}, stop));
    }
  }
  return absl::OkStatus();
}

void Loader::Finish(uint64_t id, const Origin& origin, absl::Status status) {
  ++activity_;
  if (status.ok())
    status = shard_.catalog().SetLoading(
        id, {true, origin.checkpoint.id, origin.restore_id});
  const Catalog::Table table = shard_.catalog().Find(id).value_or(nullptr);
  if (table == nullptr) return;
  const std::string& name = table->record.config.name;
  if (status.ok())
    return spdlog::info("loaded table '{}' from checkpoint '{}'", name,
                        origin.checkpoint.name);
  spdlog::error("cannot load table '{}': {}", name,
                std::string(status.message()));
  TableList::Loading loading = table->loading;
  loading.failed_restore = origin.restore_id;
  loading.failure = status;
  shard_.catalog().SetLoading(id, loading).IgnoreError();
}

}  // namespace sherwood
