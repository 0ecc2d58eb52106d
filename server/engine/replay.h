// Applying a stream of records, whose outcomes another process has decided.

#pragma once

#include "server/engine/engine.h"

namespace sherwood {

// Applies a record from this server's log, or from another server.
absl::Status Replay(Engine& engine, LogRecord& record);

// Brings about a MiB of cold rows into memory for the first few records, with
// all the reads in flight at once. Replay would read them a record at a time.
// Returns the size of the records that are left. It fails only if the disk
// hangs, and leaves other trouble for Replay to find.
absl::StatusOr<size_t> WarmRows(Engine& engine, Decoder records,
                                FindTable find);

// Gives a closed slot this history, and removes its rows in steps.
void ResetSlot(Shard& shard, uint32_t slot, SlotHistory history = {});

}  // namespace sherwood
