#pragma once

#include <string>

#include "server/checkpoints/loader.h"
#include "server/checkpoints/restorer.h"
#include "server/checkpoints/saver.h"

namespace sherwood {

// Everything that a server with a --checkpoint-dir has for it.
struct Checkpoints {
  Checkpoints(Shard& shard, const CheckpointDirectory& directory,
              const Durability& durability)
      : shard(shard),
        directory(directory),
        saver(shard, directory),
        restorer(shard, directory, saver),
        loader(shard, directory, saver, durability) {}

  // Refuses one that a save or a restore is using, or that an increment needs.
  absl::Status Delete(const std::string& name) {
    RETURN_IF_ERROR(saver.CheckIdle(name));
    for (const Catalog::Table& table : shard.catalog().List()) {
      if (table->needs_load() && table->record.origin.checkpoint.name == name)
        return absl::FailedPreconditionError(
            absl::StrCat("checkpoint '", name, "' is being restored"));
    }
    return directory.Delete(name);
  }

  Shard& shard;
  const CheckpointDirectory directory;
  Saver saver;
  Restorer restorer;
  Loader loader;
};

}  // namespace sherwood
