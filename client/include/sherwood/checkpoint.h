// Saving and restoring. docs/checkpoints.md is the guide.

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

// Called now and then by the thread that waits. The total is an estimate.
using OnProgress =
    std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

struct SaveOptions {
  std::vector<std::string> tables;  // All, if empty.
  // Saves only what has changed since this job last saved each table or, if it
  // has not, since the table was restored. It needs that checkpoint, which is
  // its base. A table that has none is saved whole.
  bool incremental = false;
  // The caller's own, such as the step. Names are as for tables, and all of it
  // is at most 64 KiB.
  std::map<std::string, std::string> metadata;
  // Replaces a checkpoint of the same name, unless an increment needs that. The
  // name has the old one, whole, until it has the new one.
  bool overwrite = false;
  // Up to 64 GiB of the caller's own, such as a dense model. BeginSave sends
  // them, and Admin::ReadAttachment gives them back.
  std::string_view attachment;
  // Makes it an increment on this checkpoint, whoever saved that.
  std::string base;
  // Whose save this is. By default each client is a job of its own, so name one
  // to go on with a chain from another process.
  std::string job;
};

struct RestoreOptions {
  // All that the checkpoint has, if empty. A client that has opened some tables
  // is then refused if that would roll back writes to others.
  std::vector<std::string> tables;
  // Leaves optimizer state out. The tables get Sgd, which has none.
  bool weights_only = false;
  // Brings tables that exist up to date row by row, while pulls go on and
  // writes wait. If a table is still as its last restore left it, only the
  // increments since are read.
  bool live = false;
  // From a table's name in the checkpoint to the name that it is restored as.
  // These count among `tables`. The tables of their old names are left alone.
  std::map<std::string, std::string> new_names;
};

struct CheckpointInfo {
  struct Table {
    TableConfig config;
    uint64_t rows = 0;
    std::string base;  // Empty if this checkpoint has the whole table.
  };

  std::string name;
  // Not OK if it is incomplete, lacks a file or a base, or has a manifest that
  // cannot be read. Then the rest is not set.
  absl::Status status;
  std::chrono::system_clock::time_point time;  // When the save began.
  uint64_t bytes = 0;                          // Without its bases.
  std::map<std::string, std::string> metadata;
  std::vector<Table> tables;
};

// A save that has begun. The servers finish it even if this is dropped.
class PendingSave {
 public:
  // Returns once the checkpoint is durable. The client's timeout applies only
  // to a server that makes no progress. After a failure the save has been
  // cancelled, on the servers that could be reached.
  absl::StatusOr<CheckpointInfo> Wait(const OnProgress& on_progress = {}) const;

 private:
  friend class Client;
  explicit PendingSave(std::shared_ptr<const internal::SaveCall> call)
      : call_(std::move(call)) {}

  std::shared_ptr<const internal::SaveCall> call_;
};

}  // namespace sherwood
