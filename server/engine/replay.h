// Following a stream of records, which decides nothing.

#pragma once

#include "server/engine/engine.h"

namespace sherwood {

// Takes a record of the log, or of another server's.
absl::Status Replay(Engine& engine, const LogRecord& record);

// Gives a closed slot this history, and removes its rows in steps.
void ResetSlot(Shard& shard, uint32_t slot, SlotHistory history = {});

}  // namespace sherwood
