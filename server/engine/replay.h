// Following a stream of records, which decides nothing.

#pragma once

#include "server/engine/engine.h"

namespace sherwood {

// Takes a record of the log, or of another server's.
absl::Status Replay(Engine& engine, LogRecord& record);

// Brings the cold rows of the first of some records into memory, about a MiB of
// them, with all the reads in flight at once. Replay would read them a record
// at a time. Returns the size of the records that are left. It fails only if
// the disk hangs, and leaves other trouble for Replay to find.
absl::StatusOr<size_t> WarmRows(Engine& engine, Decoder records,
                                FindTable find);

// Gives a closed slot this history, and removes its rows in steps.
void ResetSlot(Shard& shard, uint32_t slot, SlotHistory history = {});

}  // namespace sherwood
