#include "server/checkpoints/restorer.h"

#include <spdlog/spdlog.h>

#include <set>

#include "core/resident_bytes.h"
#include "core/settings.h"

namespace sherwood {
namespace {

constexpr size_t kMostChecksKept = 8;

// `growth_bytes` is negative if the tables will shrink.
absl::Status CheckFits(const RowMemory& memory, double growth_bytes) {
  const auto room_bytes = static_cast<double>(std::min(
      AvailableBytes(), memory.limit_bytes() - memory.resident_bytes()));
  if (growth_bytes <= room_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the rows need about ", std::ceil(growth_bytes / 0x1p20),
                   " MiB more memory on this server, which has ",
                   std::floor(room_bytes / 0x1p20), " MiB"));
}

}  // namespace

KeyRange KeysOf(const Shard& shard) {
  const SlotMap& map = shard.slot_map();
  return KeyRange::Of(map.slots(), [&](uint32_t slot) {
    return map.owners[slot] == shard.index();
  });
}

absl::StatusOr<TaskProgress> Restorer::Check(const RestorePlan& plan) {
  if (const Checked* known = Find(plan.id)) return known->task->Poll();
  ASSIGN_OR_RETURN(Checked checked, StartCheck(plan));
  if (checks_.size() == kMostChecksKept) checks_.pop_front();
  return checks_.emplace_back(std::move(checked)).task->Poll();
}

absl::StatusOr<Restorer::Decision> Restorer::Commit(uint64_t id) {
  const Checked* checked = Find(id);
  if (checked == nullptr || checked->task->running())
    return absl::AbortedError(
        "the restore has not been checked here, or the server has restarted");
  RETURN_IF_ERROR(checked->task->Poll().status());
  Decision decision = {checked->checkpoint};
  ASSIGN_OR_RETURN(decision.manifest, directory_.Read(checked->checkpoint));
  spdlog::info("restoring {} tables from checkpoint '{}'",
               checked->configs.size(), checked->checkpoint.name);
  ASSIGN_OR_RETURN(
      decision.records,
      shard_.catalog().Restore(checked->configs,
                               {checked->checkpoint, id, shard_.now_us()},
                               checked->plan.live));
  return decision;
}

absl::StatusOr<Restorer::Checked> Restorer::StartCheck(
    const RestorePlan& plan) {
  if (plan.id == 0) return Invalid("the restore has no id");
  // A save would keep the old rows in memory beside the new.
  RETURN_IF_ERROR(saver_.CheckIdle());
  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   Checkpoint::Open(directory_, plan.checkpoint));
  std::set<std::string> names(plan.tables.begin(), plan.tables.end());
  if (names.empty()) {
    for (const Manifest::Table& table : checkpoint.manifest().tables)
      names.insert(table.config.name);
  }

  Checked checked = {plan, checkpoint.ref()};
  const KeyRange keys = KeysOf(shard_);
  const double share = static_cast<double>(shard_.own_slots().size()) /
                       shard_.slot_map().slots();
  std::vector<Checkpoint::Selection> selections;
  double growth_bytes = 0;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const Manifest::Table* saved, checkpoint.Find(name));
    TableConfig& config = checked.configs.emplace_back(saved->config);
    if (plan.weights_only) config.optimizer = Sgd();  // It has no state.
    selections.push_back({name, keys});
    growth_bytes += static_cast<double>(saved->rows) * share *
                    static_cast<double>(StoredRowBytes(config));
    const Catalog::Table old = shard_.catalog().Find(name).value_or(nullptr);
    if (old == nullptr) continue;
    growth_bytes -= static_cast<double>(shard_.Usage(*old).bytes);
    if (!plan.live || !old->loading.available) continue;
    if (!SameButForAlterations(old->record.config, config)) {
      return absl::FailedPreconditionError(
          absl::StrCat("table '", name, "' cannot be restored live: ",
                       Differences(old->record.config, config)));
    }
    selections.back().since = old->loading.holds;
  }
  RETURN_IF_ERROR(CheckFits(shard_.memory(), growth_bytes));

  ASSIGN_OR_RETURN(const uint64_t bytes, checkpoint.FileBytes(selections));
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
