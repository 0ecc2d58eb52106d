#pragma once

#include <deque>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "server/checkpoints/saver.h"
#include "server/checkpoints/task.h"
#include "server/durability/durability.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood {

struct RestorePlan {
  uint64_t id = 0;
  std::string checkpoint;
  std::vector<std::string> tables;  // All, if empty.
  bool weights_only = false;
  bool live = false;
  std::set<std::string> replaced;  // Even so, since shard 0 lacks them.
};

// The keys of some of its slots, which are in order.
KeyRange KeysOf(const Shard& shard, std::span<const uint32_t> slots);

// A restore's first phase, which changes nothing, and its decision. The Loader
// does the rest. For one thread at a time.
class Restorer {
 public:
  Restorer(Shard& shard, CheckpointDirectory directory, Saver& saver,
           const Durability& durability)
      : shard_(shard),
        directory_(std::move(directory)),
        saver_(saver),
        durability_(durability) {}

  // Starts checking that this server's files are sound and that its rows will
  // fit or, for a plan that it has seen, says how far that has got.
  absl::StatusOr<TaskProgress> Check(const RestorePlan& plan);

  struct Decision {
    CheckpointRef checkpoint;
    Manifest manifest;
    std::vector<TableRecord> records;
  };
  // For shard 0, once every shard's check has finished.
  absl::StatusOr<Decision> Commit(uint64_t id);

 private:
  struct Checked {
    RestorePlan plan;
    CheckpointRef checkpoint;
    std::vector<Catalog::Saved> configs;
    std::vector<std::string> replaced;
    std::unique_ptr<Task> task;
  };

  absl::StatusOr<Checked> StartCheck(const RestorePlan& plan);
  const Checked* Find(uint64_t id) const;

  Shard& shard_;
  const CheckpointDirectory directory_;
  Saver& saver_;
  const Durability& durability_;
  std::deque<Checked> checks_;  // The last few.
};

}  // namespace sherwood
