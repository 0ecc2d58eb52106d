#include "server/checkpoints/restorer.h"

#include <spdlog/spdlog.h>

#include <map>

#include "core/settings.h"
#include "server/slots/shared_tables.h"

namespace sherwood {
namespace {

constexpr size_t kMostChecksKept = 8;

// The checkpoint's name for each table, by the name that it is to have.
absl::StatusOr<std::map<std::string, std::string>> SavedNames(
    const RestorePlan& plan, const Manifest& manifest) {
  std::map<std::string, std::string> names;
  for (const std::string& entry : plan.tables) {
    const size_t colon = entry.find(':');
    const std::string saved = entry.substr(0, colon);
    const std::string name =
        colon == std::string::npos ? saved : entry.substr(colon + 1);
    RETURN_IF_ERROR(CheckName(name));
    if (const std::string& first = names.try_emplace(name, saved).first->second;
        first != saved)
      return Invalid("tables '", first, "' and '", saved,
                     "' cannot both be restored as '", name, "'");
  }
  if (!names.empty()) return names;
  for (const Manifest::Table& table : manifest.tables)
    names[table.config.name] = table.config.name;
  return names;
}

}  // namespace

absl::StatusOr<TaskProgress> Restorer::Check(const RestorePlan& plan) {
  saver_.PutOffSchedule();
  const Checked* checked = Find(plan.id);
  if (checked == nullptr) {
    ASSIGN_OR_RETURN(Checked started, StartCheck(plan));
    if (checks_.size() == kMostChecksKept) checks_.pop_front();
    checked = &checks_.emplace_back(std::move(started));
  }
  ASSIGN_OR_RETURN(TaskProgress progress, checked->task->Poll());
  progress.checkpoint_id = checked->checkpoint.id;
  progress.replaced = checked->replaced;
  if (progress.finished && plan.confirm) RETURN_IF_ERROR(Confirm(*checked));
  if (progress.finished) progress.written = checked->check->written();
  checked_.Renew(plan.id);
  return progress;
}

absl::StatusOr<Restorer::Decision> Restorer::Commit(uint64_t id) {
  // This may be a retry, perhaps after a restart.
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
  if (!checked->check->written().empty())
    return absl::FailedPreconditionError(
        "the restore would roll back tables that its caller has not opened");
  checked_.Renew(id);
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
  ASSIGN_OR_RETURN(
      Checkpoint checkpoint,
      Checkpoint::Open(directory_, directory_.RealName(plan.checkpoint)));
  ASSIGN_OR_RETURN(const auto names, SavedNames(plan, checkpoint.manifest()));

  Checked checked = {plan, checkpoint.ref()};
  const auto assignment = shard_.assignment();
  // Another table would come back with a part of its rows missing.
  for (const Catalog::Table& table : shard_.catalog().List()) {
    const std::string& name = table->record.config.name;
    if (!assignment->lost_slots.empty() && (plan.live || !names.contains(name)))
      return absl::FailedPreconditionError(
          absl::StrCat("every copy of some slots is gone, so the restore must "
                       "replace table '",
                       name, "', and not live; or drop it first"));
  }
  std::vector<RestoreCheck::Table> tables;
  for (const auto& [name, saved_name] : names) {
    ASSIGN_OR_RETURN(const Manifest::Table* saved, checkpoint.Find(saved_name));
    const Catalog::Table old = shard_.catalog().Find(name).value_or(nullptr);
    TableConfig config = saved->config;
    config.name = name;
    // Spilling is a matter of the machine, and changes no row.
    config.spill =
        shard_.cold_store().is_open() &&
        (config.spill || (old != nullptr && old->record.config.spill));
    const SettingSet altered =
        saved->altered | Alterations(saved->config, config);
    if (plan.weights_only) config.optimizer = Sgd();  // It has no state.
    checked.configs.push_back(
        {config, altered, saved->keeps_rows_whole, saved_name});
    tables.push_back({.config = config,
                      .saved_name = saved_name,
                      .keeps_rows_whole = saved->keeps_rows_whole,
                      .is_guarded = plan.tables.empty() &&
                                    !plan.open_tables.empty() &&
                                    !plan.open_tables.contains(name)});
    // A save would keep the old rows in memory beside the new.
    if (old != nullptr) RETURN_IF_ERROR(saver_.CheckNotSaving(old->record.id));
    tables.back().is_behind = tables.back().is_guarded && old != nullptr &&
                              IsBehind(*old, checkpoint.manifest());
    if (!plan.live) continue;
    if (old == nullptr || !old->available() || plan.replaced.contains(name)) {
      checked.replaced.push_back(name);
      continue;
    }
    if (!SameButForAlterations(old->record.config, config)) {
      return absl::FailedPreconditionError(
          absl::StrCat("table '", name, "' cannot be restored live: ",
                       Differences(old->record.config, config)));
    }
    tables.back().since = bases_.BaseFor(*old, saved_name, plan.id);
  }

  checked.check = std::make_shared<RestoreCheck>(
      shard_, durability_, std::move(checkpoint), std::move(tables));
  ASSIGN_OR_RETURN(const uint64_t bytes, checked.check->FileBytes());
  checked.task = std::make_unique<Task>(
      bytes,
      [this, id = plan.id, check = checked.check](
          const std::stop_token& stop, std::atomic<uint64_t>& done_bytes) {
        absl::Status status = check->Run(stop, done_bytes);
        std::unique_ptr<CheckedRestore> result = check->TakeResult();
        if (status.ok() && check->written().empty())
          checked_.Put(id, std::move(result));
        return status;
      });
  return checked;
}

absl::Status Restorer::Confirm(const Checked& checked) {
  RestoreCheck& check = *checked.check;
  if (!check.written().empty()) return absl::OkStatus();
  std::unique_ptr<CheckedRestore> result = checked_.Take(checked.plan.id);
  if (result == nullptr)
    return absl::AbortedError("the restore's check has lapsed: restore again");
  RETURN_IF_ERROR(check.Confirm(*result));
  if (check.written().empty()) checked_.Put(checked.plan.id, std::move(result));
  return absl::OkStatus();
}

bool Restorer::IsBehind(const Catalog::Entry& table,
                        const Manifest& manifest) const {
  const Origin& origin = table.record.origin;
  if (table.rows->changed() || origin.restore_id == 0) return false;
  if (origin.time_us <= manifest.time_us) return true;
  const absl::StatusOr<Manifest> held = directory_.Read(origin.checkpoint);
  return held.ok() && held->time_us <= manifest.time_us;
}

const Restorer::Checked* Restorer::Find(uint64_t id) const {
  const auto found = std::ranges::find_if(
      checks_, [&](const Checked& checked) { return checked.plan.id == id; });
  return found == checks_.end() ? nullptr : &*found;
}

}  // namespace sherwood
