#include "server/checkpoints/loader.h"

#include <spdlog/spdlog.h>

#include "core/settings.h"
#include "core/sleep.h"
#include "server/cluster/shared_tables.h"

namespace sherwood {

Loader::Loader(Shard& shard, CheckpointDirectory directory, Saver& saver,
               const Durability& durability)
    : shard_(shard),
      directory_(std::move(directory)),
      saver_(saver),
      durability_(durability),
      thread_(std::bind_front(&Loader::Run, this)) {}

absl::StatusOr<TaskProgress> Loader::Poll(
    std::span<const uint64_t> table_ids) const {
  TaskProgress progress = {true, progress_.done_bytes, 0,
                           progress_.activity + durability_.activity()};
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
    const uint64_t map_epoch = shard_.duties()->map.epoch;
    std::vector<std::tuple<uint64_t, Origin, std::vector<uint32_t>>> loaded;
    for (const uint64_t id : wanted) {
      const Catalog::Table table = shard_.catalog().Find(id).value_or(nullptr);
      if (table == nullptr) continue;
      const std::vector<uint32_t> slots = SlotsToLoad(shard_, table->record);
      if (slots.empty()) continue;
      const absl::Status status = Load(table, {slots, map_epoch}, stop);
      if (stop.stop_requested()) return;
      if (status.ok()) {
        loaded.emplace_back(id, table->record.origin, slots);
      } else {
        Finish(id, table->record.origin, slots, status);
      }
    }
    checkpoint_ = nullptr;
    // It is waiting for other servers, or for the cluster to settle.
    if (loaded.empty() && Sleep(stop, std::chrono::milliseconds(50))) continue;
    absl::Status persisted = durability_.Persist(stop);
    if (persisted.ok()) persisted = durability_.Settle(map_epoch);
    if (stop.stop_requested()) return;
    for (const auto& [id, origin, slots] : loaded)
      Finish(id, origin, slots, persisted);
  }
}

absl::Status Loader::Load(const Catalog::Table& table,
                          const TableLoad::Share& share,
                          const std::stop_token& stop) {
  const TableRecord& record = table->record;
  const CheckpointRef& source = record.origin.checkpoint;
  if (std::exchange(restore_id_, record.origin.restore_id) !=
      record.origin.restore_id)
    progress_.done_bytes = 0;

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
  const bool is_fixed = !shard_.is_elastic();
  const uint64_t base = is_fixed ? before.BaseFor(restore_id_) : 0;
  if (is_fixed && before.holds != 0)
    RETURN_IF_ERROR(shard_.catalog().SetLoading(
        record.id,
        {before.available, base, before.finished_restore, restore_id_}));
  TableLoad load(shard_, durability_, table, share, *checkpoint_, *saved,
                 progress_, stop);
  RETURN_IF_ERROR(load.Run(base));
  if (is_fixed && is_exact && !before.available && !load.moved_times())
    saver_.StartFrom(*table, source);
  return absl::OkStatus();
}

void Loader::Finish(uint64_t id, const Origin& origin,
                    std::span<const uint32_t> slots, absl::Status status) {
  if (StateKeeper* keeper = shard_.keeper()) {
    if (status.ok()) status = NoteLoaded(*keeper, id, origin, slots);
    if (absl::IsUnavailable(status)) return;  // It is tried again.
  }
  ++progress_.activity;
  if (status.ok() && !shard_.is_elastic())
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
