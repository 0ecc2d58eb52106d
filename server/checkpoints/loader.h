#pragma once

#include <atomic>
#include <list>
#include <span>
#include <thread>

#include "server/checkpoints/checked_restores.h"
#include "server/checkpoints/live_bases.h"
#include "server/checkpoints/saver.h"
#include "server/checkpoints/table_load.h"
#include "server/durability/durability.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood {

// Loads each table whose record names a restore that this server has not
// finished. The catalog is its only input, so after a crash it goes on where it
// was. Rows arrive as ordinary mutations. Thread-safe.
class Loader {
 public:
  Loader(Engine& engine, CheckpointDirectory directory, Saver& saver,
         const Durability& durability, CheckedRestores& checked,
         LiveBases& bases);

  // The progress is finished once these tables are loaded and durable. It has
  // no total.
  absl::StatusOr<TaskProgress> Poll(std::span<const uint64_t> table_ids) const;

 private:
  // One table's load.
  struct Job {
    Catalog::Table table;
    TableLoad::Share share;
    absl::Status status;
    std::unique_ptr<TableLoad> load;
    uint64_t base = 0;      // A checkpoint that the table equals.
    uint64_t changes = 0;   // TableCounters::changes when the load began.
    bool is_exact = false;  // It gets all that was saved, name included.
    bool is_retried = false;
  };

  void Run(const std::stop_token& stop);
  std::list<Job> NextJobs(uint64_t map_epoch) const;
  void LoadAll(std::list<Job>& jobs, const std::stop_token& stop);
  void RetryIfStoreIsAway(std::list<Job>& jobs, const std::stop_token& stop);
  void PutBack(std::list<Job>& jobs);
  absl::Status OpenFor(const Origin& origin);
  absl::Status Begin(Job& job, const std::stop_token& stop);
  absl::Status Load(Job& job);
  void TellCluster(std::list<Job>& jobs);
  void Finish(const Job& job);

  Engine& engine_;
  Shard& shard_;
  const CheckpointDirectory directory_;
  Saver& saver_;
  const Durability& durability_;
  CheckedRestores& checked_;
  LiveBases& bases_;
  TableLoad::Progress progress_;
  // Only the loader's thread uses these.
  uint64_t restore_id_ = 0;
  SteadyClock::time_point outage_end_ = SteadyClock::time_point::max();
  std::unique_ptr<CheckedRestore> restore_;  // Set while that restore loads.

  std::jthread thread_;
};

}  // namespace sherwood
