#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "server/checkpoints/lineage.h"
#include "server/checkpoints/save_plan.h"
#include "server/checkpoints/task.h"
#include "server/slots/shard_capture.h"
#include "storage/checkpoint/checkpoint_directory.h"

namespace sherwood {

// Writes this server's part of each save. checkpoints.proto has the steps.
// Thread-safe.
class Saver {
 public:
  static constexpr size_t kMostAtOnce = 16;

  Saver(Shard& shard, CheckpointDirectory directory)
      : shard_(shard), directory_(std::move(directory)) {}

  // Begins this server's part, which holds the rows as they are during this
  // call. Returns the plan for the other shards.
  absl::StatusOr<SavePlan> Begin(SavePlan plan) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<TaskProgress> Poll(const CheckpointRef& checkpoint)
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Cancel(const CheckpointRef& checkpoint)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Fails with FAILED_PRECONDITION while a save writes that checkpoint, or
  // builds on it and may yet be published.
  absl::Status CheckIdle(const std::string& checkpoint)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Fails likewise while a save reads the table. A scheduled save is stopped
  // instead.
  absl::Status CheckNotSaving(uint64_t table_id) ABSL_LOCKS_EXCLUDED(mutex_);

  // Each step of a restore's check calls this. A scheduled save that began
  // before the load would keep the old rows in memory beside the new.
  void PutOffSchedule() {
    schedule_from_ = SteadyClock::now() + kScheduleDelay;
  }
  bool IsSchedulePutOff() const {
    return SteadyClock::now() < schedule_from_.load();
  }

  // Lets the table's next increment build on this checkpoint. Nobody can write
  // the table, and its rows equal those that the checkpoint has under its name.
  void StartFrom(const Catalog::Entry& table, const CheckpointRef& checkpoint)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  static constexpr std::chrono::seconds kScheduleDelay{2};

  struct Save {
    bool running() const { return task != nullptr && task->running(); }

    SavePlan plan;
    uint32_t part = 0;
    std::atomic<bool> stalled = false;  // The task is stuck, and has failed.
    std::unique_ptr<Task> task;         // Null once it has been cancelled.
  };
  using Sources = std::vector<ShardCapture::Source>;

  Save* Find(uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status MakeRoomFor(const SavePlan& plan)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Sources> SourcesFor(SavePlan& plan) const;
  absl::Status Decide(SavePlan& plan, const Sources& sources)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ChooseBases(SavePlan& plan, const Sources& sources)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::unique_ptr<RowsWriter>> CreatePart(
      const SavePlan& plan, uint32_t part, const Sources& sources) const;
  void Start(Save& save, const SlotAssignment& assignment, Sources sources,
             std::shared_ptr<RowsWriter> writer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Shard& shard_;
  const CheckpointDirectory directory_;
  std::atomic<SteadyClock::time_point> schedule_from_{};
  Mutex mutex_;  // Taken before the catalog's or a slot's.
  std::map<uint64_t, Lineage> lineages_ ABSL_GUARDED_BY(mutex_);  // By table.
  // The saves that are running and the last that have ended, oldest first.
  std::list<Save> saves_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
