#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/checkpoints/task.h"
#include "server/slots/shard_capture.h"
#include "storage/checkpoint/checkpoint_directory.h"

namespace sherwood {

struct SavePlan {
  struct Table {
    uint64_t id;
    CheckpointRef base;  // Its last published save. Shard 0 fills this in.
  };

  CheckpointRef checkpoint;
  uint64_t time_us = 0;  // And this.
  bool incremental = false;
  std::map<std::string, std::string> metadata;
  std::vector<Table> tables;
  uint64_t map_epoch = 0;  // Or any.
  bool overwrite = false;
  uint64_t replaces = 0;  // Shard 0 fills this in, for its own part.
  uint64_t attached_bytes = 0;
  std::string base;  // If empty, an increment builds on the job's last save.
  std::string job;
};

// Writes this server's part of one save at a time. checkpoints.proto has the
// steps. Thread-safe.
class Saver {
 public:
  Saver(Shard& shard, CheckpointDirectory directory)
      : shard_(shard), directory_(std::move(directory)) {}

  // The part holds the rows as they are during this call. Returns the plan for
  // the other shards.
  absl::StatusOr<SavePlan> Begin(SavePlan plan) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<TaskProgress> Poll(const CheckpointRef& checkpoint)
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Cancel(const CheckpointRef& checkpoint)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // FAILED_PRECONDITION while a save is running or, if a name is given, one
  // that writes or builds on that checkpoint.
  absl::Status CheckIdle(const std::string& checkpoint = "")
      ABSL_LOCKS_EXCLUDED(mutex_);

  // FAILED_PRECONDITION while a save of the table is running.
  absl::Status CheckNotSaving(uint64_t table_id) ABSL_LOCKS_EXCLUDED(mutex_);

  // For a table that nobody can write, and whose rows are now a checkpoint's.
  void StartFrom(const Catalog::Entry& table, const CheckpointRef& checkpoint)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // The saves that a table's change trackers know.
  struct Lineage {
    CheckpointRef base;
    CheckpointRef last;  // It may not have been published.
  };

  absl::Status CheckIdleLocked(const std::string& checkpoint) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ChooseBases(SavePlan& plan) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::vector<ShardCapture::Source>> SourcesFor(
      SavePlan& plan) const;
  void Start(const SavePlan& plan, const SlotAssignment& assignment,
             std::vector<ShardCapture::Source> sources,
             std::shared_ptr<RowsWriter> writer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Shard& shard_;
  const CheckpointDirectory directory_;
  Mutex mutex_;  // Taken before the catalog's or a slot's.
  std::map<uint64_t, Lineage> lineages_ ABSL_GUARDED_BY(mutex_);  // By table.
  SavePlan plan_ ABSL_GUARDED_BY(mutex_);
  uint32_t part_ ABSL_GUARDED_BY(mutex_) = shard_.stored().index;  // Of that.
  std::atomic<bool> stalled_ = false;  // The task is stuck, and has failed.
  std::unique_ptr<Task> task_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
