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
  if (!plan.base.empty()) RETURN_IF_ERROR(CheckName(plan.base, "checkpoint"));
  if (!plan.job.empty()) RETURN_IF_ERROR(CheckName(plan.job, "job"));
  if (plan.base == plan.checkpoint.name)
    return Invalid("a checkpoint cannot be its own base");
  if (plan.attached_bytes > kMaxAttachedBytes)
    return Invalid("an attachment has at most ", kMaxAttachedBytes >> 30,
                   " GiB");
  return CheckMetadata(plan.metadata);
}

// The names in parentheses cannot be those of a user's job.
std::string JobOf(const SavePlan& plan) {
  if (plan.is_scheduled) return "(schedule)";
  return plan.job.empty() ? "(unnamed)" : plan.job;
}

absl::Status StillSaving(const SavePlan& plan) {
  return absl::FailedPreconditionError(absl::StrCat(
      "checkpoint '", plan.checkpoint.name, "' is still being saved"));
}

// What the saving thread needs. The capture ends before its writer goes.
struct PartWork {
  std::shared_ptr<RowsWriter> writer;
  std::vector<ShardCapture::Source> sources;  // A drop leaves their rows alive.
  std::unique_ptr<ShardCapture> capture;
  Manifest summary;
};

absl::Status WritePartFile(PartWork& work, const std::stop_token& stop,
                           std::atomic<uint64_t>& done_bytes) {
  const std::stop_callback interrupt(stop, [&] { work.writer->Interrupt(); });
  RETURN_IF_ERROR(work.capture->Run(stop, done_bytes));
  for (uint32_t tag = 0; tag < work.sources.size(); ++tag) {
    work.summary.tables[tag].usage = work.capture->usage(tag);
    work.summary.tables[tag].clocks.resize(work.summary.part_bytes.size());
    work.summary.tables[tag].clocks[work.summary.part] =
        work.capture->time(tag);
    work.summary.tables[tag].whole = work.capture->whole_slots(tag);
  }
  work.capture = nullptr;
  return work.writer->Finish(work.summary.Encode()).status();
}

}  // namespace

absl::StatusOr<SavePlan> Saver::Begin(SavePlan plan) {
  RETURN_IF_ERROR(CheckPlan(plan));
  const MutexLock lock(mutex_);
  if (const Save* begun = Find(plan.checkpoint.id)) return begun->plan;
  if (plan.is_scheduled && IsSchedulePutOff())
    return absl::FailedPreconditionError("a restore is under way");
  RETURN_IF_ERROR(MakeRoomFor(plan));
  ASSIGN_OR_RETURN(const auto assignment, shard_.AssignmentAt(plan.map_epoch));
  RETURN_IF_ERROR(shard_.CheckNoneLost(*assignment));
  ASSIGN_OR_RETURN(Sources sources, SourcesFor(plan));
  if (assignment->index == 0) RETURN_IF_ERROR(Decide(plan, sources));
  ASSIGN_OR_RETURN(auto writer, CreatePart(plan, assignment->index, sources));
  Save& save = saves_.emplace_back();
  save.plan = plan;
  save.part = assignment->index;
  Start(save, *assignment, std::move(sources), std::move(writer));
  // A slot that moves from now on leaves its rows to the capture.
  absl::Status open = shard_.CheckServes(*assignment);
  if (open.ok()) return plan;
  saves_.pop_back();
  return open;
}

absl::StatusOr<TaskProgress> Saver::Poll(const CheckpointRef& checkpoint) {
  RETURN_IF_ERROR(CheckName(checkpoint.name, "checkpoint"));
  const MutexLock lock(mutex_);
  if (const Save* save = Find(checkpoint.id);
      save != nullptr && save->task != nullptr) {
    if (!save->stalled) return save->task->Poll();
    return absl::AbortedError(
        "the save was given up, since --checkpoint-dir hangs and writes were "
        "waiting for it");
  }
  // An elastic server cannot tell which part was its own.
  if (shard_.is_elastic()) {
    if (directory_.Publish(checkpoint).ok()) return TaskProgress{true};
  } else if (const auto part =
                 directory_.OpenPart({checkpoint, shard_.index()});
             part.ok()) {
    return TaskProgress{true, part->size(), part->size()};
  }
  return absl::AbortedError(
      "the save failed or was cancelled, or the server has restarted");
}

absl::Status Saver::Cancel(const CheckpointRef& checkpoint) {
  const MutexLock lock(mutex_);
  Save* save = Find(checkpoint.id);
  if (save != nullptr) save->task = nullptr;
  const uint32_t part = save != nullptr ? save->part : shard_.index();
  return part == 0 ? directory_.Discard(checkpoint) : absl::OkStatus();
}

absl::Status Saver::CheckIdle(const std::string& checkpoint) {
  const auto is_base = [&](const SavePlan::Table& table) {
    return table.base.id != 0 && table.base.name == checkpoint;
  };
  const MutexLock lock(mutex_);
  for (const Save& save : saves_) {
    const SavePlan& plan = save.plan;
    if (plan.checkpoint.name == checkpoint && save.running())
      return StillSaving(plan);
    if (std::ranges::none_of(plan.tables, is_base)) continue;
    if (save.running() ||
        (save.part == 0 && directory_.ReadNote(plan.checkpoint).ok()))
      return StillSaving(plan);
  }
  return absl::OkStatus();
}

absl::Status Saver::CheckNotSaving(uint64_t table_id) {
  const MutexLock lock(mutex_);
  for (Save& save : saves_) {
    if (!save.running() || std::ranges::count(save.plan.tables, table_id,
                                              &SavePlan::Table::id) == 0)
      continue;
    if (!save.plan.is_scheduled) return StillSaving(save.plan);
    save.task = nullptr;
  }
  return absl::OkStatus();
}

void Saver::StartFrom(const Catalog::Entry& table,
                      const CheckpointRef& checkpoint) {
  const MutexLock lock(mutex_);
  const SaveIds ids = {checkpoint.id};
  for (const uint32_t slot : shard_.own_slots()) {
    Capture as_if_saved = {};
    TableUsage usage;
    // With nothing left to read, it takes no row from a write.
    as_if_saved.next_hash = {};
    shard_.slot(slot).BeginCaptures({{{*table.rows, ids, as_if_saved, usage}}},
                                    [](const SlotHistory&) {});
    shard_.slot(slot).EndCapture(*table.rows, as_if_saved);
  }
  Lineage& lineage = lineages_[table.record.id] = {};
  lineage.Add(checkpoint, "", table.record.config.name, 0);
}

Saver::Save* Saver::Find(uint64_t id) {
  const auto found = std::ranges::find(
      saves_, id, [](const Save& save) { return save.plan.checkpoint.id; });
  return found == saves_.end() ? nullptr : &*found;
}

absl::Status Saver::MakeRoomFor(const SavePlan& plan) {
  size_t running = 0;
  for (const Save& save : saves_) {
    if (!save.running()) continue;
    if (save.plan.checkpoint.name == plan.checkpoint.name)
      return StillSaving(save.plan);
    ++running;
  }
  if (running == kMostAtOnce)
    return absl::FailedPreconditionError(
        absl::StrCat(kMostAtOnce, " saves are running, which is the most"));
  if (saves_.size() == 2 * kMostAtOnce)
    saves_.erase(std::ranges::find(saves_, false, &Save::running));
  std::erase_if(lineages_, [&](const auto& entry) {
    return !shard_.catalog().Find(entry.first).ok();
  });
  return absl::OkStatus();
}

// This also puts the plan's tables in order of name, as a manifest has them.
absl::StatusOr<Saver::Sources> Saver::SourcesFor(SavePlan& plan) const {
  std::map<std::string, std::pair<SavePlan::Table, Catalog::Table>> by_name;
  for (const SavePlan::Table& planned : plan.tables) {
    ASSIGN_OR_RETURN(const Catalog::Table table,
                     shard_.catalog().FindLoaded(planned.id));
    const std::string& name = table->record.config.name;
    if (!by_name.try_emplace(name, planned, table).second)
      return Invalid("table '", name, "' appears twice");
  }
  Sources sources;
  for (const auto& [name, entry] : by_name) {
    plan.tables[sources.size()] = entry.first;
    sources.push_back({entry.second});
  }
  return sources;
}

// Makes the decisions that shard 0 makes for all, as a save begins.
absl::Status Saver::Decide(SavePlan& plan, const Sources& sources) {
  plan.time_us = shard_.now_us();
  for (SavePlan::Table& table : plan.tables) table.base = {};
  if (plan.incremental) RETURN_IF_ERROR(ChooseBases(plan, sources));
  ASSIGN_OR_RETURN(
      plan.replaces,
      directory_.Create(plan.checkpoint, plan.overwrite, plan.Note()));
  return absl::OkStatus();
}

absl::Status Saver::ChooseBases(SavePlan& plan, const Sources& sources) {
  std::set<CheckpointRef> sound;
  const auto check = [&](const CheckpointRef& base) -> absl::Status {
    RETURN_IF_ERROR(directory_.CheckChain(base, sound));
    ASSIGN_OR_RETURN(const uint64_t successor, directory_.Begun(base.name));
    if (successor == 0 && base.name != plan.checkpoint.name)
      return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("checkpoint '", base.name, "' is being overwritten"));
  };
  if (!plan.base.empty()) {
    const std::string name = directory_.RealName(plan.base);
    ASSIGN_OR_RETURN(const Manifest manifest, directory_.Read(name));
    const CheckpointRef base = {name, manifest.id};
    RETURN_IF_ERROR(check(base));
    for (size_t i = 0; i < sources.size(); ++i) {
      const TableRecord& record = sources[i].table->record;
      if (lineages_[record.id].Has(base.id, record.config.name))
        plan.tables[i].base = base;
    }
    return absl::OkStatus();
  }
  std::map<uint64_t, bool> usable;
  for (size_t i = 0; i < sources.size(); ++i) {
    const TableRecord& record = sources[i].table->record;
    for (const CheckpointRef& base :
         lineages_[record.id].BasesFor(JobOf(plan), record.config.name)) {
      if (!usable.contains(base.id)) usable[base.id] = check(base).ok();
      if (!usable[base.id]) continue;
      plan.tables[i].base = base;
      break;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RowsWriter>> Saver::CreatePart(
    const SavePlan& plan, uint32_t part, const Sources& sources) const {
  const absl::Status noted =
      part == 0 ? absl::OkStatus()
                : directory_.ReadNote(plan.checkpoint).status();
  if (absl::IsNotFound(noted))
    return absl::FailedPreconditionError(absl::StrCat(
        noted.message(), "; all servers must share one --checkpoint-dir"));
  RETURN_IF_ERROR(noted);
  uint64_t bytes = 0;
  for (const auto& [table, ids] : sources)
    bytes += FileBytes(table->rows->format(), shard_.Usage(*table));
  return directory_.CreatePart({plan.checkpoint, part}, bytes);
}

void Saver::Start(Save& save, const SlotAssignment& assignment, Sources sources,
                  std::shared_ptr<RowsWriter> writer) {
  const SavePlan& plan = save.plan;
  const SlotMap& map = assignment.map;
  Manifest summary = {plan.checkpoint.id, plan.time_us,
                      save.part,          plan.metadata,
                      map.owners,         std::vector<uint64_t>(map.shards)};
  summary.replaces = plan.replaces;
  summary.attached_bytes = plan.attached_bytes;
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto& [id, base, restore_id] = plan.tables[i];
    const TableRecord& record = sources[i].table->record;
    Lineage& lineage = lineages_[id];
    lineage.Add(plan.checkpoint, JobOf(plan), record.config.name, base.id);
    // A slot that does not know the base, as after a restart, saves all it has.
    sources[i].ids = {plan.checkpoint.id, base.id, lineage.ids()};
    summary.tables.push_back({.config = record.config,
                              .base = base,
                              .altered = record.altered,
                              .keeps_rows_whole = record.keeps_rows_whole});
  }
  for (const Catalog::Table& table : shard_.catalog().List()) {
    const std::string& name = table->record.config.name;
    if (!table->record.is_draft && !summary.TagOf(name))
      summary.left_out.push_back(name);
  }
  const auto work = std::make_shared<PartWork>(PartWork{
      std::move(writer), std::move(sources), nullptr, std::move(summary)});
  const auto on_stall = [&save,
                         &writer = *work->writer](const absl::Status& why) {
    save.stalled = true;
    writer.Interrupt();
    spdlog::error("gave up checkpoint '{}': {}", save.plan.checkpoint.name,
                  std::string(why.message()));
  };
  work->capture = std::make_unique<ShardCapture>(
      shard_, assignment.own_slots, work->sources, *work->writer, nullptr,
      on_stall, 1 + std::ranges::count_if(saves_, &Save::running));
  const auto run = [this, work, checkpoint = plan.checkpoint](
                       const std::stop_token& stop,
                       std::atomic<uint64_t>& done_bytes) {
    const absl::Status status = WritePartFile(*work, stop, done_bytes);
    if (status.ok()) {
      spdlog::info("saved this shard's part of checkpoint '{}'",
                   checkpoint.name);
      // The last server to finish publishes, even if the client has gone.
      directory_.Publish(checkpoint).IgnoreError();
    } else {
      spdlog::error("cannot save checkpoint '{}': {}", checkpoint.name,
                    std::string(status.message()));
      work->writer->Interrupt();  // The spool's thread may be waiting on it.
    }
    work->capture = nullptr;
    *work = {};
    return status;
  };
  save.task = std::make_unique<Task>(work->capture->total_bytes(), run);
}

}  // namespace sherwood
