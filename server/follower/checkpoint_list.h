#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "storage/checkpoint/checkpoint_directory.h"

namespace sherwood {

// What a follower knows of a published checkpoint before it loads it.
struct ListedCheckpoint {
  static ListedCheckpoint Of(std::string name, const Manifest& manifest);

  CheckpointRef ref;
  uint64_t time_us = 0;
  std::set<std::string> tables;
  std::set<std::string> left_out;  // Copied from its manifest.
};

// The published checkpoints in a directory. It reads each manifest only once.
class CheckpointList {
 public:
  explicit CheckpointList(CheckpointDirectory directory)
      : directory_(std::move(directory)) {}

  absl::Status Refresh();

  // The pointers last until the next Refresh.
  std::vector<const ListedCheckpoint*> NewestFirst() const;
  // Fails if a manifest that cannot be read may be the newest, because no other
  // has come since.
  absl::Status CheckKnowsNewest() const;

 private:
  struct Entry {
    std::string digest;      // It identifies the manifest that was last seen.
    uint64_t came_in = 0;    // The refresh that first saw it.
    absl::Status status;     // The outcome of reading it.
    ListedCheckpoint known;  // From the last one that could be read, if any.
  };

  const CheckpointDirectory directory_;
  std::map<std::string, Entry> entries_;
  uint64_t refreshes_ = 0;
};

// Chooses the tables to serve from each checkpoint: `tables` becomes those that
// no earlier candidate has given. The first candidate says what tables there
// are, unless some are `named`. Those that it left out come from later ones.
absl::StatusOr<std::vector<ListedCheckpoint>> ChooseTables(
    std::span<const ListedCheckpoint* const> candidates,
    const std::set<std::string>& named);

}  // namespace sherwood
