#include "server/checkpoints/loader.h"

#include <spdlog/spdlog.h>

#include "base/sleep.h"
#include "core/settings.h"
#include "os/location.h"
#include "server/slots/shared_tables.h"

namespace sherwood {
namespace {

constexpr std::chrono::minutes kLongestOutage{10};

}  // namespace

Loader::Loader(Engine& engine, CheckpointDirectory directory, Saver& saver,
               const Durability& durability, CheckedRestores& checked,
               LiveBases& bases)
    : engine_(engine),
      shard_(engine.shard()),
      directory_(std::move(directory)),
      saver_(saver),
      durability_(durability),
      checked_(checked),
      bases_(bases),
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
    const uint64_t map_epoch = shard_.assignment()->map.epoch;
    std::list<Job> jobs = NextJobs(map_epoch);
    LoadAll(jobs, stop);
    RetryIfStoreIsAway(jobs, stop);
    if (stop.stop_requested()) return;
    const bool some_loaded = std::ranges::any_of(
        jobs, [](const Job& job) { return job.status.ok(); });
    absl::Status persisted;
    if (some_loaded) persisted = durability_.Persist(stop);
    if (some_loaded && persisted.ok())
      persisted = durability_.AwaitCopies(map_epoch);
    if (stop.stop_requested()) return;
    PutBack(jobs);
    for (Job& job : jobs) job.status.Update(persisted);
    if (shard_.is_elastic() && some_loaded) TellCluster(jobs);
    for (const Job& job : jobs) Finish(job);
    jobs.clear();
    // The load is waiting for other servers, or for the cluster to settle.
    if (!some_loaded) Sleep(stop, std::chrono::milliseconds(50));
  }
}

// The old rows have already gone, so a load keeps retrying through a far longer
// outage of S3 than one request does.
void Loader::RetryIfStoreIsAway(std::list<Job>& jobs,
                                const std::stop_token& stop) {
  const auto is_hit = [](const Job& job) {
    return absl::IsFailedPrecondition(job.status);
  };
  const auto hit = std::ranges::find_if(jobs, is_hit);
  if (hit == jobs.end() || !IsOnS3(directory_.store().location())) return;
  outage_end_ = std::min(outage_end_, SteadyClock::now() + kLongestOutage);
  if (SteadyClock::now() > outage_end_) return;
  spdlog::warn("the restore will be tried again: {}",
               std::string(hit->status.message()));
  for (Job& job : jobs) job.is_retried = is_hit(job);
  Sleep(stop, std::chrono::seconds(1));
}

// A restore's tables may reach this server one by one, so what its check found
// is kept for the rest.
void Loader::PutBack(std::list<Job>& jobs) {
  if (restore_ == nullptr) return;
  for (Job& job : jobs) {
    job.load = nullptr;
    if (!job.is_retried && !absl::IsUnavailable(job.status))
      restore_->tables.erase(job.table->record.config.name);
  }
  if (!restore_->tables.empty()) checked_.Put(restore_id_, std::move(restore_));
  restore_ = nullptr;
}

// All the jobs belong to one restore.
std::list<Loader::Job> Loader::NextJobs(uint64_t map_epoch) const {
  std::list<Job> jobs;
  for (const Catalog::Table& table : shard_.catalog().List()) {
    if (!table->needs_load() ||
        (!jobs.empty() && table->record.origin.restore_id !=
                              jobs.front().table->record.origin.restore_id))
      continue;
    std::vector<uint32_t> slots = SlotsToLoad(shard_, table->record);
    if (!slots.empty()) jobs.push_back({table, {std::move(slots), map_epoch}});
  }
  return jobs;
}

void Loader::LoadAll(std::list<Job>& jobs, const std::stop_token& stop) {
  if (jobs.empty()) return;
  const absl::Status opened = OpenFor(jobs.front().table->record.origin);
  for (Job& job : jobs) job.status = opened.ok() ? Begin(job, stop) : opened;
  // Without a claim, nobody has checked that evicting would make room.
  if (opened.ok() && !restore_->claims.empty())
    engine_.room_maker().Repay(shard_.memory().limits().load_bytes);
  for (Job& job : jobs) {
    if (job.status.ok()) job.status = Load(job);
    if (!job.status.ok()) job.table->rows->changed().Set();
  }
}

// After a restart, or a long wait, nothing is left of the restore's check.
absl::Status Loader::OpenFor(const Origin& origin) {
  if (std::exchange(restore_id_, origin.restore_id) != origin.restore_id) {
    progress_.done_bytes = 0;
    outage_end_ = SteadyClock::time_point::max();
  }
  restore_ = checked_.Take(restore_id_);
  if (restore_ == nullptr) {
    ASSIGN_OR_RETURN(Checkpoint opened,
                     Checkpoint::Open(directory_, origin.checkpoint));
    restore_ =
        std::make_unique<CheckedRestore>(CheckedRestore{std::move(opened)});
  }
  restore_->Claim(shard_.memory());
  return absl::OkStatus();
}

absl::Status Loader::Begin(Job& job, const std::stop_token& stop) {
  const TableRecord& record = job.table->record;
  restore_->MatchDecision(record.config);
  ASSIGN_OR_RETURN(const Manifest::Table* saved,
                   restore_->checkpoint.Find(record.origin.table));
  const RowFormat saved_format(saved->config);
  const RowFormat& format = job.table->rows->format();
  const bool is_alike = SameButForAlterations(saved->config, record.config);
  job.is_exact = is_alike && record.origin.table == record.config.name;
  if (saved_format.dim() != format.dim() ||
      saved_format.dtype() != format.dtype() ||
      !(is_alike || std::holds_alternative<Sgd>(record.config.optimizer)))
    return Invalid("the table does not fit checkpoint '",
                   record.origin.checkpoint.name, "'");

  // Until the load ends, the rows equal no one checkpoint.
  const TableList::Loading& before = job.table->loading;
  const bool is_fixed = !shard_.is_elastic();
  job.changes = job.table->rows->counters().changes;
  job.base = bases_.BaseFor(*job.table, record.origin.table, restore_id_);
  // A write may have come since BaseFor looked.
  if (job.table->rows->changed().Take() && is_fixed) job.base = 0;
  bases_.Forget(record);
  if (is_fixed && before.holds != 0)
    RETURN_IF_ERROR(shard_.catalog().SetLoading(
        record.id,
        {before.available, job.base, before.finished_restore, restore_id_}));
  job.load = std::make_unique<TableLoad>(engine_, durability_, job.table,
                                         job.share, restore_->checkpoint,
                                         *saved, progress_, stop);
  return job.load->EraseOld(job.base);
}

absl::Status Loader::Load(Job& job) {
  const TableRecord& record = job.table->record;
  const auto checked = restore_->tables.find(record.config.name);
  RETURN_IF_ERROR(job.load->Load(job.base, checked != restore_->tables.end()
                                               ? &checked->second.counts
                                               : nullptr));
  // A write that was under way before a live restore may have landed since.
  const std::atomic<uint64_t>& changes = job.table->rows->counters().changes;
  while (job.table->loading.available && job.changes != changes) {
    job.changes = changes;
    RETURN_IF_ERROR(job.load->EraseOld(0));
    RETURN_IF_ERROR(job.load->Load(0, nullptr));
  }
  if (!shard_.is_elastic() && job.is_exact && !job.table->loading.available &&
      !job.load->moved_times())
    saver_.StartFrom(*job.table, record.origin.checkpoint);
  return absl::OkStatus();
}

// One change of the state serves for all the tables.
void Loader::TellCluster(std::list<Job>& jobs) {
  std::vector<LoadedShare> shares;
  for (const Job& job : jobs) {
    const TableRecord& record = job.table->record;
    if (!job.status.ok()) continue;
    shares.push_back({record.id, record.origin, job.share.slots});
    if (job.share.slots == shard_.own_slots())
      bases_.Note(record, job.share.map_epoch, job.changes);
  }
  const absl::Status told = NoteLoaded(*shard_.keeper(), shares);
  for (Job& job : jobs) job.status.Update(told);
}

void Loader::Finish(const Job& job) {
  const uint64_t id = job.table->record.id;
  const Origin& origin = job.table->record.origin;
  absl::Status status = job.status;
  // The load will be tried again.
  if (job.is_retried || (shard_.is_elastic() && absl::IsUnavailable(status)))
    return;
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
