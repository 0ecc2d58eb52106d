#pragma once

#include <spdlog/spdlog.h>

#include <string>

#include "core/settings.h"
#include "server/checkpoints/loader.h"
#include "server/checkpoints/restorer.h"
#include "server/checkpoints/saver.h"

namespace sherwood {

// The parts of a server that save and restore, which exist only with a
// --checkpoint-dir.
struct Checkpoints {
  Checkpoints(Engine& engine, const CheckpointDirectory& directory,
              const Durability& durability)
      : shard(engine.shard()),
        directory(directory),
        saver(shard, directory),
        bases(shard),
        restorer(shard, directory, saver, durability, checked, bases),
        loader(engine, directory, saver, durability, checked, bases) {}

  // Fails if this server is saving or restoring that checkpoint.
  absl::Status CheckIdle(const std::string& name) {
    RETURN_IF_ERROR(saver.CheckIdle(name));
    for (const Catalog::Table& table : shard.catalog().List()) {
      const TableRecord& record = table->record;
      if (name.empty() || record.origin.checkpoint.name != name) continue;
      if (!table->needs_load() && record.ready) continue;
      return absl::FailedPreconditionError(absl::StrCat(
          "checkpoint '", name, "' is being restored to table '",
          record.config.name, "'",
          record.ready
              ? ""
              : "; if that was cut short, opening the table finishes it"));
    }
    return absl::OkStatus();
  }

  absl::Status Delete(const std::string& name) {
    RETURN_IF_ERROR(CheckName(name, "checkpoint"));
    const MutexLock lock(choosing);
    RETURN_IF_ERROR(CheckIdle(name));
    RETURN_IF_ERROR(directory.Delete(name));
    spdlog::info("deleted checkpoint '{}'", name);
    return absl::OkStatus();
  }

  // Held by whoever deletes a checkpoint, or chooses one to build on or to
  // load.
  Mutex choosing;
  Shard& shard;
  const CheckpointDirectory directory;
  Saver saver;
  CheckedRestores checked;
  LiveBases bases;
  Restorer restorer;
  Loader loader;
};

}  // namespace sherwood
