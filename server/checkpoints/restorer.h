#pragma once

#include <deque>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "server/checkpoints/live_bases.h"
#include "server/checkpoints/restore_check.h"
#include "server/checkpoints/saver.h"
#include "server/checkpoints/task.h"
#include "server/durability/durability.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood {

struct RestorePlan {
  uint64_t id = 0;
  std::string checkpoint;
  // The tables to restore, or all if empty. Each is a name, or SAVED:NEW.
  std::vector<std::string> tables;
  bool weights_only = false;
  bool live = false;
  // Replaced even if `live`, since shard 0 lacks them.
  std::set<std::string> replaced;
  // The tables that the caller has open. If there are some and `tables` is
  // empty, every other table is *guarded*: the restore must not roll back its
  // writes.
  std::set<std::string> open_tables;
  bool confirm = false;  // Every server's check has passed.
};

// A restore's first phase, which changes nothing, and its decision. The Loader
// does the rest. For one thread at a time.
class Restorer {
 public:
  Restorer(Shard& shard, CheckpointDirectory directory, Saver& saver,
           const Durability& durability, CheckedRestores& checked,
           const LiveBases& bases)
      : shard_(shard),
        directory_(std::move(directory)),
        saver_(saver),
        durability_(durability),
        checked_(checked),
        bases_(bases) {}

  // Starts checking that this server's files are sound and that its rows will
  // fit or, for a plan that it has seen, says how far that has got.
  absl::StatusOr<TaskProgress> Check(const RestorePlan& plan);

  struct Decision {
    CheckpointRef checkpoint;
    Manifest manifest;
    std::vector<TableRecord> records;
  };
  // Decides on the restore. Shard 0 calls this once every shard's check has
  // finished.
  absl::StatusOr<Decision> Commit(uint64_t id);

 private:
  struct Checked {
    RestorePlan plan;
    CheckpointRef checkpoint;
    std::vector<Catalog::Saved> configs;
    std::vector<std::string> replaced;
    std::shared_ptr<RestoreCheck> check;
    std::unique_ptr<Task> task;
  };

  absl::StatusOr<Checked> StartCheck(const RestorePlan& plan);
  absl::Status Confirm(const Checked& checked);
  bool IsBehind(const Catalog::Entry& table, const Manifest& manifest) const;
  const Checked* Find(uint64_t id) const;

  Shard& shard_;
  const CheckpointDirectory directory_;
  Saver& saver_;
  const Durability& durability_;
  CheckedRestores& checked_;
  const LiveBases& bases_;
  std::deque<Checked> checks_;  // The last few checks.
};

}  // namespace sherwood
