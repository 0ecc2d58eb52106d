#include "server/checkpoints/restorer.h"

#include <spdlog/spdlog.h>

#include <set>

#include "core/free_memory.h"
#include "core/settings.h"
#include "server/cluster/shared_tables.h"

namespace sherwood {
namespace {

constexpr size_t kMostChecksKept = 8;

// `growth_bytes` is negative if the tables will shrink.
absl::Status CheckFits(const RowMemory& memory, double growth_bytes) {
  const size_t most_bytes = memory.limits().most_bytes;
  const auto room_bytes = static_cast<double>(
      std::min(FreeMemoryBytes(),
               most_bytes - std::min(most_bytes, memory.used_bytes())));
  if (growth_bytes <= room_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the rows need about ", std::ceil(growth_bytes / 0x1p20),
                   " MiB more memory on this server, which has ",
                   std::floor(room_bytes / 0x1p20), " MiB"));
}

// What a saved table will take in memory. One that was at the limit was packed
// tighter than usual, and can be again.
uint64_t MemoryBytes(const TableConfig& config, const TableUsage& saved) {
  return std::min(saved.bytes,
                  saved.rows * StoredBytes(config, kRows) +
                      saved.waiting_keys * StoredBytes(config, kWaiting));
}

// In a file.
uint64_t OtherTablesBytes(Shard& shard, const std::set<std::string>& names) {
  uint64_t bytes = 0;
  for (const Catalog::Table& table : shard.catalog().List()) {
    if (!names.contains(table->record.config.name))
      bytes += FileBytes(table->rows->format(), shard.Usage(*table));
  }
  return bytes;
}

}  // namespace

KeyRange KeysOf(const Shard& shard, std::span<const uint32_t> slots) {
  return KeyRange::Of(shard.slot_count(), [&](uint32_t slot) {
    return std::ranges::binary_search(slots, slot);
  });
}

absl::StatusOr<TaskProgress> Restorer::Check(const RestorePlan& plan) {
  const Checked* checked = Find(plan.id);
  if (checked == nullptr) {
    ASSIGN_OR_RETURN(Checked started, StartCheck(plan));
    if (checks_.size() == kMostChecksKept) checks_.pop_front();
    checked = &checks_.emplace_back(std::move(started));
  }
  ASSIGN_OR_RETURN(TaskProgress progress, checked->task->Poll());
  progress.checkpoint_id = checked->checkpoint.id;
  progress.replaced = checked->replaced;
  return progress;
}

absl::StatusOr<Restorer::Decision> Restorer::Commit(uint64_t id) {
  // A retry, perhaps after a restart.
  Decision decision;
  for (const Catalog::Table& table : shard_.catalog().List()) {
    if (id == 0 || table->record.origin.restore_id != id) continue;
    decision.checkpoint = table->record.origin.checkpoint;
    decision.records.push_back(table->record);
  }
  if (!decision.records.empty()) {
    ASSIGN_OR_RETURN(decision.manifest, directory_.Read(decision.checkpoint));
    return decision;
  }

  const Checked* checked = Find(id);
  if (checked == nullptr || checked->task->running())
    return absl::AbortedError(
        "the restore has not been checked here, or the server has restarted");
  RETURN_IF_ERROR(checked->task->Poll().status());
  decision.checkpoint = checked->checkpoint;
  ASSIGN_OR_RETURN(decision.manifest, directory_.Read(checked->checkpoint));
  ASSIGN_OR_RETURN(decision.records, Decided(shard_, [&](Catalog& catalog) {
                     return catalog.Restore(
                         checked->configs,
                         {checked->checkpoint, id, shard_.now_us()},
                         checked->plan.live);
                   }));
  spdlog::info("restoring {} tables from checkpoint '{}'",
               checked->configs.size(), checked->checkpoint.name);
  return decision;
}

absl::StatusOr<Restorer::Checked> Restorer::StartCheck(
    const RestorePlan& plan) {
  if (plan.id == 0) return Invalid("the restore has no id");
  // A save would keep the old rows in memory beside the new.
  RETURN_IF_ERROR(saver_.CheckIdle());
  ASSIGN_OR_RETURN(
      Checkpoint checkpoint,
      Checkpoint::Open(directory_, directory_.RealName(plan.checkpoint)));
  std::set<std::string> names(plan.tables.begin(), plan.tables.end());
  if (names.empty()) {
    for (const Manifest::Table& table : checkpoint.manifest().tables)
      names.insert(table.config.name);
  }

  Checked checked = {plan, checkpoint.ref()};
  const auto duties = shard_.duties();
  // Another table would come back with a part of its rows missing.
  for (const Catalog::Table& table : shard_.catalog().List()) {
    const std::string& name = table->record.config.name;
    if (!duties->lost_slots.empty() && (plan.live || !names.contains(name)))
      return absl::FailedPreconditionError(
          absl::StrCat("every copy of some slots is gone, so the restore must "
                       "replace table '",
                       name, "', and not live; or drop it first"));
  }
  // Nobody has the lost slots yet, so all check them.
  const KeyRange keys = ~(~KeysOf(shard_, duties->own_slots) &
                          ~KeysOf(shard_, duties->lost_slots));
  const auto own_share = [&](uint64_t bytes) {
    return bytes / shard_.slot_count() * duties->copies;
  };
  std::vector<Checkpoint::Selection> selections;
  double growth_bytes = 0;
  uint64_t restored_bytes = 0;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const Manifest::Table* saved, checkpoint.Find(name));
    checked.configs.push_back({saved->config, saved->altered});
    TableConfig& config = checked.configs.back().config;
    if (plan.weights_only) config.optimizer = Sgd();  // It has no state.
    selections.push_back({name, keys});
    growth_bytes +=
        static_cast<double>(own_share(MemoryBytes(config, saved->usage)));
    restored_bytes += own_share(FileBytes(RowFormat(config), saved->usage));
    const Catalog::Table old = shard_.catalog().Find(name).value_or(nullptr);
    if (old != nullptr) {
      const size_t freed_bytes = shard_.Usage(*old).bytes * duties->copies /
                                 std::max<size_t>(duties->own_slots.size(), 1);
      growth_bytes -= static_cast<double>(freed_bytes);
    }
    if (!plan.live) continue;
    if (old == nullptr || !old->loading.available ||
        plan.replaced.contains(name)) {
      checked.replaced.push_back(name);
      continue;
    }
    if (!SameButForAlterations(old->record.config, config)) {
      return absl::FailedPreconditionError(
          absl::StrCat("table '", name, "' cannot be restored live: ",
                       Differences(old->record.config, config)));
    }
    if (!shard_.is_elastic())
      selections.back().since = old->loading.BaseFor(plan.id);
  }
  RETURN_IF_ERROR(CheckFits(shard_.memory(), growth_bytes));

  ASSIGN_OR_RETURN(const uint64_t bytes, checkpoint.FileBytes(selections));
  RETURN_IF_ERROR(durability_.CheckDiskFor(
      std::min(restored_bytes, bytes),
      restored_bytes + OtherTablesBytes(shard_, names)));
  checked.task = std::make_unique<Task>(
      bytes,
      [checkpoint, selections](const std::stop_token& stop,
                               std::atomic<uint64_t>& done_bytes) mutable {
        return checkpoint.Verify(selections, [&](uint64_t read) {
          done_bytes += read;
          return stop.stop_requested()
                     ? absl::CancelledError("it was cancelled")
                     : absl::OkStatus();
        });
      });
  return checked;
}

const Restorer::Checked* Restorer::Find(uint64_t id) const {
  const auto found = std::ranges::find_if(
      checks_, [&](const Checked& checked) { return checked.plan.id == id; });
  return found == checks_.end() ? nullptr : &*found;
}

}  // namespace sherwood
