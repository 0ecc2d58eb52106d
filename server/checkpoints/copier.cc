#include "server/checkpoints/copier.h"

#include <spdlog/spdlog.h>

#include "base/sleep.h"
#include "server/slots/shared_tables.h"

namespace sherwood {

Copier::Copier(Engine& engine, const Durability& durability,
               SteadyClock::duration patience)
    : engine_(engine),
      shard_(engine.shard()),
      durability_(durability),
      patience_(patience),
      thread_(std::bind_front(&Copier::Run, this)) {}

absl::StatusOr<TaskProgress> Copier::Fill(const CopyPlan& plan) {
  const MutexLock lock(mutex_);
  MatchCatalog();
  const absl::StatusOr<Catalog::Table> draft =
      shard_.catalog().Find(plan.draft);
  if (absl::IsNotFound(draft.status()))
    return absl::AbortedError(
        "the copy was dropped, or was given up while its client was silent or "
        "waited for another server");
  RETURN_IF_ERROR(draft.status());
  if (!(*draft)->record.is_draft)
    return absl::FailedPreconditionError("the table is not a draft");
  auto& [asked, copy] = jobs_[plan.draft];
  asked = SteadyClock::now();
  ASSIGN_OR_RETURN(const auto assignment, shard_.AssignmentAt(plan.map_epoch));
  if (copy == nullptr || copy->map_epoch() != assignment->map.epoch) {
    copy = nullptr;
    ASSIGN_OR_RETURN(copy, Prepare(plan, *draft));
  }
  if (!plan.start) return TaskProgress{.finished = true};
  absl::StatusOr<TaskProgress> progress = copy->Poll();
  // The next Fill retries.
  if (absl::IsUnavailable(progress.status())) copy = nullptr;
  return progress;
}

absl::StatusOr<std::unique_ptr<TableCopy>> Copier::Prepare(
    const CopyPlan& plan, Catalog::Table draft) {
  ASSIGN_OR_RETURN(auto assignment, shard_.AssignmentAt(plan.map_epoch));
  RETURN_IF_ERROR(shard_.CheckServes(*assignment));
  ASSIGN_OR_RETURN(Catalog::Table source,
                   shard_.catalog().FindLoaded(plan.source));
  if (source->record.origin.restore_id != plan.source_restore)
    return absl::AbortedError(absl::StrCat(
        "table '", source->record.config.name, "' was restored meanwhile"));
  auto copy =
      std::make_unique<TableCopy>(engine_, durability_, std::move(source),
                                  std::move(draft), std::move(assignment));
  RETURN_IF_ERROR(copy->Claim());
  return copy;
}

// Ends the jobs of drafts that have been published or dropped.
void Copier::MatchCatalog() {
  std::map<uint64_t, Job> jobs;
  for (const Catalog::Table& table : shard_.catalog().List()) {
    const uint64_t id = table->record.id;
    if (table->record.is_draft) jobs[id] = std::move(jobs_[id]);
  }
  jobs_ = std::move(jobs);
}

std::vector<uint64_t> Copier::StopAbandoned() {
  const MutexLock lock(mutex_);
  MatchCatalog();
  std::vector<uint64_t> ids;
  for (auto& [id, job] : jobs_) {
    if (SteadyClock::now() < job.asked + patience_) continue;
    job = {};
    ids.push_back(id);
  }
  return ids;
}

// Shard 0 may already have published a draft that another shard has filled, so
// that shard keeps it until a client tells it. An elastic server hears from the
// state.
void Copier::Run(const std::stop_token& stop) {
  while (Sleep(stop, std::chrono::milliseconds(250))) {
    for (const uint64_t id : StopAbandoned()) {
      const bool decides = shard_.index() == 0;
      if (shard_.is_elastic() && !decides) continue;
      const auto dropped = Decided(shard_, [&](Catalog& catalog) {
        return catalog.DropDraft(id, /*even_if_filled=*/decides);
      });
      if (dropped.ok() && *dropped != nullptr)
        spdlog::warn("gave up the copy to table '{}', whose client has gone",
                     (*dropped)->record.config.name);
    }
  }
}

}  // namespace sherwood
