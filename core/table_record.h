#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "sherwood/table_config.h"

namespace sherwood {

// A change to a table's settings. Each part that is given replaces the table's.
struct Alteration {
  std::optional<Optimizer> optimizer;
  std::optional<Retention> retention;
  std::optional<std::string> name;
  std::optional<bool> spill;
};

// A bit for each setting that can be altered: the optimizer's, in order, from
// bit 0, and the retention's from bit 16.
using SettingSet = uint32_t;
// The bits of the optimizer and the retention, which are all that format
// version 1 has.
inline constexpr SettingSet kEverySetting = UINT32_MAX >> 2;
inline constexpr SettingSet kSpillSetting = SettingSet{1} << 30;
// The last bit is for a seed that came with the rows, from another name.
inline constexpr SettingSet kInheritedSeed = SettingSet{1} << 31;

// Identifies a checkpoint. A name can be used again once its checkpoint is
// deleted, but an id cannot.
struct CheckpointRef {
  auto operator<=>(const CheckpointRef&) const = default;

  std::string name;
  uint64_t id = 0;  // 0 for none.
};

// The restore that made a table, or last brought it up to date.
struct Origin {
  CheckpointRef checkpoint;
  uint64_t restore_id = 0;
  uint64_t time_us = 0;  // On shard 0's clock.
  std::string table;     // The name that the checkpoint has for it.
};

// What the cluster has decided about a table. Shard 0 decides, and clients
// carry the record to the other shards.
struct TableRecord {
  // Returns an id that neither a rename nor a restore changes. Handles follow a
  // table by it.
  uint64_t identity() const { return first_id != 0 ? first_id : id; }

  uint64_t id = 0;       // Random, so never reused, even after a restart.
  uint64_t version = 0;  // Grows with each alteration.
  // Every shard has had the table, and heard of its origin. So a shard without
  // it has lost its rows.
  bool ready = false;
  TableConfig config;
  Origin origin;
  // The settings that an alteration or a restore has changed. A job that
  // creates the table again need not know those values.
  SettingSet altered = 0;
  // The table's inline rows keep their optimizer state in the bucket, as all
  // did in format version 1. For some numbers of rows that takes a tenth less
  // memory, so a table from that version might not fit its server otherwise.
  bool keeps_rows_whole = false;
  // The id of the first of the tables that restores have replaced with this
  // one, or 0.
  uint64_t first_id = 0;
  // The table is a copy that has yet to be published. It holds its name, and
  // only the copy may use it.
  bool is_draft = false;
};

}  // namespace sherwood
