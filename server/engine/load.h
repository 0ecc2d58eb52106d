// Filling a shard from a snapshot or a checkpoint.

#pragma once

#include "server/engine/engine.h"

namespace sherwood {

// Makes a slot's empty maps as large as these counts need.
void ReserveRows(Engine& engine, StoredTable& table, uint32_t slot,
                 const KeyCounts& counts);

// Sets whole rows or, with none, erases the keys. The keys must be in the
// shard's own slots.
absl::Status LoadRows(Engine& engine, const Catalog::Table& table,
                      KeyState key_state, std::span<const Key> keys,
                      Bytes rows);

}  // namespace sherwood
