// The options and results of saves and restores. docs/checkpoints.md is the
// guide.

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sherwood/table_config.h"

namespace sherwood {

namespace internal {
class SaveCall;
}

// Reports progress now and then, on the thread that waits. The total is an
// estimate.
using OnProgress =
    std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

struct SaveOptions {
  std::vector<std::string> tables;  // An empty list means all tables.
  // Saves only what has changed since this job last saved each table or, if it
  // never has, since the table was restored. That earlier checkpoint is the
  // *base*, and a restore needs it too. A table with no base is saved in full.
  bool incremental = false;
  // Names and values to keep with the checkpoint, such as the step. Names
  // follow the rules for tables, and the total is at most 64 KiB.
  std::map<std::string, std::string> metadata;
  // Replaces a checkpoint of the same name, unless that is the base of an
  // increment. The old checkpoint stays intact until the new one is complete.
  bool overwrite = false;
  // Up to 64 GiB of bytes to keep with the checkpoint, such as a dense model.
  // BeginSave sends them, and Admin::ReadAttachment reads them back.
  std::string_view attachment;
  // Makes the save an increment on the checkpoint of this name, whoever saved
  // it.
  std::string base;
  // Names the job whose chain of increments the save belongs to. By default
  // each client is a job of its own, so give a name to continue a chain from
  // another process.
  std::string job;
};

struct RestoreOptions {
  // An empty list means all the checkpoint's tables. A client that has opened
  // some tables is then refused if that would roll back writes to the others.
  std::vector<std::string> tables;
  // Leaves optimizer state out. The tables get Sgd, which has none.
  bool weights_only = false;
  // Updates existing tables row by row, while pulls go on and writes wait. If a
  // table is still as its last restore left it, only the increments since are
  // read.
  bool live = false;
  // Maps a table's name in the checkpoint to the name that it is restored
  // under. These tables count as listed in `tables`. Existing tables with the
  // old names are left alone.
  std::map<std::string, std::string> new_names;
};

struct CheckpointInfo {
  struct Table {
    TableConfig config;
    uint64_t rows = 0;
    std::string base;  // Empty if this checkpoint has the whole table.
  };

  std::string name;
  // The status is not OK if the checkpoint is incomplete, lacks a file or a
  // base, or has a manifest that cannot be read. The fields below are then not
  // set.
  absl::Status status;
  std::chrono::system_clock::time_point time;  // When the save began.
  uint64_t bytes = 0;  // The size, not counting its bases.
  std::map<std::string, std::string> metadata;
  std::vector<Table> tables;
};

// A save that has begun. The servers finish it even if this object is dropped.
class PendingSave {
 public:
  // Returns once the checkpoint is durable. The client's timeout applies only
  // to a server that makes no progress. A failure cancels the save on the
  // servers that could be reached.
  absl::StatusOr<CheckpointInfo> Wait(const OnProgress& on_progress = {}) const;

 private:
  friend class Client;
  explicit PendingSave(std::shared_ptr<const internal::SaveCall> call)
      : call_(std::move(call)) {}

  std::shared_ptr<const internal::SaveCall> call_;
};

}  // namespace sherwood
