#pragma once

#include <map>
#include <memory>
#include <thread>

#include "server/checkpoints/table_copy.h"

namespace sherwood {

struct CopyPlan {
  uint64_t source = 0;
  uint64_t source_restore = 0;  // The source's last restore, or 0.
  uint64_t draft = 0;
  uint64_t map_epoch = 0;
  bool start = false;  // Every server has claimed its memory.
};

// Runs this server's part of each copy of a table, and drops the drafts whose
// callers have gone. admin.proto has the steps. Thread-safe.
class Copier {
 public:
  // A draft is dropped once nobody has asked about it for `patience`.
  Copier(Engine& engine, const Durability& durability,
         SteadyClock::duration patience = std::chrono::seconds(15));

  // Claims the memory and, if the plan says so, starts filling the draft. For a
  // plan that it has seen, it says how far that has got.
  absl::StatusOr<TaskProgress> Fill(const CopyPlan& plan)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Job {
    SteadyClock::time_point asked = SteadyClock::now();
    std::unique_ptr<TableCopy> copy;
  };

  absl::StatusOr<std::unique_ptr<TableCopy>> Prepare(const CopyPlan& plan,
                                                     Catalog::Table draft);
  void MatchCatalog() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<uint64_t> StopAbandoned() ABSL_LOCKS_EXCLUDED(mutex_);
  void Run(const std::stop_token& stop);

  Engine& engine_;
  Shard& shard_;
  const Durability& durability_;
  const SteadyClock::duration patience_;
  Mutex mutex_;  // Taken before any other.
  std::map<uint64_t, Job> jobs_ ABSL_GUARDED_BY(mutex_);  // One for each draft.
  std::jthread thread_;
};

}  // namespace sherwood
