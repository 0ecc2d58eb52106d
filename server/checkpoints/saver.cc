#include "server/checkpoints/saver.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "core/limits.h"
#include "core/settings.h"

namespace sherwood {
namespace {

absl::Status CheckPlan(const SavePlan& plan) {
  RETURN_IF_ERROR(CheckName(plan.checkpoint.name, "checkpoint"));
  if (plan.checkpoint.id == 0) return Invalid("the save has no id");
  if (plan.tables.empty() || plan.tables.size() > kMaxTables)
    return Invalid("a save has 1 to ", kMaxTables, " tables");
  for (const SavePlan::Table& table : plan.tables) {
    if (table.base.id != 0 || !table.base.name.empty())
      RETURN_IF_ERROR(CheckName(table.base.name, "checkpoint"));
  }
  if (plan.attached_bytes > kMaxAttachedBytes)
    return Invalid("an attachment has at most ", kMaxAttachedBytes >> 30,
                   " GiB");
  return CheckMetadata(plan.metadata);
}

// What the saving thread needs. The capture ends before its writer goes.
struct Job {
  std::shared_ptr<RowsWriter> writer;
  std::vector<ShardCapture::Source> sources;  // A drop leaves their rows alive.
  std::unique_ptr<ShardCapture> capture;
  Manifest summary;
};

absl::Status WritePartFile(Job& job, const std::stop_token& stop,
                           std::atomic<uint64_t>& done_bytes) {
  RETURN_IF_ERROR(job.capture->Run(stop, done_bytes));
  for (uint32_t tag = 0; tag < job.sources.size(); ++tag) {
    job.summary.tables[tag].usage = job.capture->usage(tag);
    job.summary.tables[tag].clocks.resize(job.summary.part_bytes.size());
    job.summary.tables[tag].clocks[job.summary.part] = job.capture->time(tag);
    job.summary.tables[tag].whole = job.capture->whole_slots(tag);
  }
  job.capture = nullptr;
  return job.writer->Finish(job.summary.Encode()).status();
}

}  // namespace

absl::StatusOr<SavePlan> Saver::Begin(SavePlan plan) {
  RETURN_IF_ERROR(CheckPlan(plan));
  const MutexLock lock(mutex_);
  if (plan.checkpoint.id == plan_.checkpoint.id) return plan_;
  RETURN_IF_ERROR(CheckIdleLocked(""));
  ASSIGN_OR_RETURN(const auto assignment, shard_.AssignmentAt(plan.map_epoch));
  RETURN_IF_ERROR(shard_.CheckNoneLost(*assignment));
  part_ = assignment->index;
  ASSIGN_OR_RETURN(auto sources, SourcesFor(plan));
  std::erase_if(lineages_, [&](const auto& entry) {
    return !shard_.catalog().Find(entry.first).ok();
  });
  if (part_ == 0) {
    ASSIGN_OR_RETURN(plan.replaces,
                     directory_.Create(plan.checkpoint.name, plan.overwrite));
    plan.time_us = shard_.now_us();
    ChooseBases(plan);
  }
  auto writer = directory_.CreatePart(plan.checkpoint, part_);
  if (absl::IsNotFound(writer.status()))
    return absl::FailedPreconditionError(
        absl::StrCat(writer.status().message(),
                     "; all servers must share one --checkpoint-dir"));
  RETURN_IF_ERROR(writer.status());
  Start(plan, *assignment, std::move(sources), *std::move(writer));
  // A slot that moves from now on leaves its rows to the capture.
  if (absl::Status open = shard_.CheckServes(*assignment); !open.ok()) {
    task_ = nullptr;
    return open;
  }
  return plan_ = plan;
}

absl::StatusOr<TaskProgress> Saver::Poll(const CheckpointRef& checkpoint) {
  RETURN_IF_ERROR(CheckName(checkpoint.name, "checkpoint"));
  const MutexLock lock(mutex_);
  if (task_ != nullptr && checkpoint.id == plan_.checkpoint.id) {
    if (!stalled_) return task_->Poll();
    return absl::AbortedError(
        "the save was given up, since --checkpoint-dir hangs and writes were "
        "waiting for it");
  }
  // An elastic server cannot tell which part was its own.
  if (shard_.is_elastic()) {
    if (directory_.Publish(checkpoint).ok()) return TaskProgress{true};
  } else if (const auto part = directory_.OpenPart(checkpoint, part_);
             part.ok()) {
    return TaskProgress{true, part->size(), part->size()};
  }
  return absl::AbortedError(
      "the save failed or was cancelled, or the server has restarted");
}

absl::Status Saver::Cancel(const CheckpointRef& checkpoint) {
  const MutexLock lock(mutex_);
  if (checkpoint.id == plan_.checkpoint.id) task_ = nullptr;
  return part_ == 0 ? directory_.Discard(checkpoint) : absl::OkStatus();
}

absl::Status Saver::CheckIdle(const std::string& checkpoint) {
  const MutexLock lock(mutex_);
  return CheckIdleLocked(checkpoint);
}

absl::Status Saver::CheckNotSaving(uint64_t table_id) {
  const MutexLock lock(mutex_);
  return std::ranges::count(plan_.tables, table_id, &SavePlan::Table::id) > 0
             ? CheckIdleLocked("")
             : absl::OkStatus();
}

void Saver::StartFrom(const Catalog::Entry& table,
                      const CheckpointRef& checkpoint) {
  const MutexLock lock(mutex_);
  for (const uint32_t slot : shard_.own_slots()) {
    Capture as_if_saved = {};
    TableUsage usage;
    // With nothing left to read, it takes no row from a write.
    as_if_saved.next_hash = {};
    shard_.slot(slot).BeginCaptures(
        {{{*table.rows, Capture::kFullSave, false, as_if_saved, usage}}},
        [](const SlotHistory&) {});
    shard_.slot(slot).EndCapture(*table.rows, as_if_saved);
  }
  lineages_[table.record.id].last = checkpoint;
}

absl::Status Saver::CheckIdleLocked(const std::string& checkpoint) const {
  if (task_ == nullptr || !task_->running()) return absl::OkStatus();
  const auto is_base = [&](const SavePlan::Table& table) {
    return table.base.name == checkpoint;
  };
  if (!checkpoint.empty() && checkpoint != plan_.checkpoint.name &&
      !(plan_.incremental && std::ranges::any_of(plan_.tables, is_base)))
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "checkpoint '", plan_.checkpoint.name, "' is still being saved"));
}

void Saver::ChooseBases(SavePlan& plan) {
  std::set<CheckpointRef> sound;
  // A full save builds on nothing, and need only know what was published.
  const auto check = [&](const CheckpointRef& base) {
    return plan.incremental ? directory_.CheckChain(base, sound)
                            : directory_.Read(base).status();
  };
  std::map<uint64_t, bool> usable = {{0, false}};
  for (SavePlan::Table& table : plan.tables) {
    const Lineage& lineage = lineages_[table.id];
    table.base = {};
    for (const CheckpointRef& candidate : {lineage.base, lineage.last}) {
      if (!usable.contains(candidate.id))
        usable[candidate.id] =
            candidate.name != plan.checkpoint.name && check(candidate).ok();
      if (usable[candidate.id]) table.base = candidate;
    }
  }
}

// Also puts the plan's tables in order of name, as a manifest has them.
absl::StatusOr<std::vector<ShardCapture::Source>> Saver::SourcesFor(
    SavePlan& plan) const {
  std::map<std::string, std::pair<SavePlan::Table, Catalog::Table>> by_name;
  for (const SavePlan::Table& planned : plan.tables) {
    ASSIGN_OR_RETURN(const Catalog::Table table,
                     shard_.catalog().FindLoaded(planned.id));
    const std::string& name = table->record.config.name;
    if (!by_name.try_emplace(name, planned, table).second)
      return Invalid("table '", name, "' appears twice");
  }
  std::vector<ShardCapture::Source> sources;
  for (const auto& [name, entry] : by_name) {
    plan.tables[sources.size()] = entry.first;
    sources.push_back({entry.second, Capture::kFullSave});
  }
  return sources;
}

void Saver::Start(const SavePlan& plan, const SlotAssignment& assignment,
                  std::vector<ShardCapture::Source> sources,
                  std::shared_ptr<RowsWriter> writer) {
  const SlotMap& map = assignment.map;
  Manifest summary = {
      plan.checkpoint.id, plan.time_us, part_,
      plan.metadata,      map.owners,   std::vector<uint64_t>(map.shards)};
  summary.replaces = plan.replaces;
  summary.attached_bytes = plan.attached_bytes;
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto& [id, base] = plan.tables[i];
    Lineage& lineage = lineages_[id];
    sources[i].commit_last_save = base.id != 0 && base.id == lineage.last.id;
    if (sources[i].commit_last_save) lineage.base = base;
    // A server that does not know the base, having restarted, saves all it has.
    if (plan.incremental && base.id != 0 && base.id == lineage.base.id)
      sources[i].kind = Capture::kIncrement;
    lineage.last = plan.checkpoint;
    const TableRecord& record = sources[i].table->record;
    summary.tables.push_back({.config = record.config,
                              .base = base,
                              .altered = record.altered,
                              .keeps_rows_whole = record.keeps_rows_whole});
  }
  const auto job = std::make_shared<Job>(
      Job{std::move(writer), std::move(sources), nullptr, std::move(summary)});
  stalled_ = false;
  const auto on_stall = [this,
                         name = plan.checkpoint.name](const absl::Status& why) {
    stalled_ = true;
    spdlog::error("gave up checkpoint '{}': {}", name,
                  std::string(why.message()));
  };
  job->capture =
      std::make_unique<ShardCapture>(shard_, assignment.own_slots, job->sources,
                                     *job->writer, nullptr, on_stall);
  const auto work = [this, job, checkpoint = plan.checkpoint](
                        const std::stop_token& stop,
                        std::atomic<uint64_t>& done_bytes) {
    const absl::Status status = WritePartFile(*job, stop, done_bytes);
    if (status.ok()) {
      spdlog::info("saved this shard's part of checkpoint '{}'",
                   checkpoint.name);
      // The last server to finish publishes, even if the client has gone.
      directory_.Publish(checkpoint).IgnoreError();
    } else {
      spdlog::error("cannot save checkpoint '{}': {}", checkpoint.name,
                    std::string(status.message()));
    }
    job->capture = nullptr;
    *job = {};
    return status;
  };
  task_ = std::make_unique<Task>(job->capture->total_bytes(), work);
}

}  // namespace sherwood
