#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/table_record.h"
#include "storage/file/frames.h"

namespace sherwood {

// What a save is to do. checkpoints.proto explains most fields.
struct SavePlan {
  struct Table {
    uint64_t id;
    CheckpointRef base;       // Shard 0 fills this in.
    uint64_t restore_id = 0;  // Its last restore, in a scheduled save.
  };

  // What a save's note holds: enough for the other servers to join a scheduled
  // one, which no client carries to them.
  std::vector<std::byte> Note() const {
    Encoder out;
    out.Put(is_scheduled);
    out.Put(time_us);
    out.Put(map_epoch);
    out.PutCount(tables.size());
    for (const Table& table : tables) {
      out.Put(table.id);
      out.Put(table.restore_id);
    }
    return std::move(out.bytes);
  }
  static SavePlan FromNote(const CheckpointRef& checkpoint,
                           const VersionedBytes& note) {
    Decoder in = note.decoder();
    SavePlan plan = {checkpoint};
    plan.is_scheduled = in.GetBool();
    plan.time_us = in.Get<uint64_t>();
    plan.map_epoch = in.Get<uint64_t>();
    plan.tables.resize(in.GetCount(2 * sizeof(uint64_t)));
    for (Table& table : plan.tables) {
      table.id = in.Get<uint64_t>();
      table.restore_id = in.Get<uint64_t>();
    }
    return plan;
  }

  CheckpointRef checkpoint;
  uint64_t time_us = 0;  // Shard 0 fills this in.
  bool incremental = false;
  std::map<std::string, std::string> metadata;
  std::vector<Table> tables;
  uint64_t map_epoch = 0;  // 0 accepts any slot map.
  bool overwrite = false;
  uint64_t replaces = 0;  // Shard 0 fills this in, for its own part.
  uint64_t attached_bytes = 0;
  std::string base;  // If empty, an increment builds on the job's last save.
  std::string job;
  bool is_scheduled = false;  // A restore cancels a scheduled save.
};

}  // namespace sherwood
