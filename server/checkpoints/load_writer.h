#pragma once

#include <atomic>
#include <stop_token>

#include "server/durability/durability.h"
#include "server/engine/engine.h"

namespace sherwood {

// Puts whole rows into a table through ordinary mutations, no faster than the
// disk and the slots' other copies take them. It fails once it is stopped, the
// table has gone, or the slot map has changed. For one thread.
class LoadWriter {
 public:
  // Each step adds to `activity`.
  LoadWriter(Engine& engine, const Durability& durability, Catalog::Table table,
             uint64_t map_epoch, std::atomic<uint64_t>& activity,
             std::stop_token stop)
      : engine_(engine),
        shard_(engine.shard()),
        durability_(durability),
        table_(std::move(table)),
        map_epoch_(map_epoch),
        activity_(activity),
        stop_(std::move(stop)) {}

  // With no rows, it erases the keys.
  absl::Status Apply(KeyState key_state, std::span<const Key> keys, Bytes rows);
  absl::Status EraseIf(uint32_t slot, KeyState key_state,
                       absl::FunctionRef<bool(Key)> is_doomed);

 private:
  absl::Status Write(KeyState key_state, std::span<const Key> keys, Bytes rows);

  Engine& engine_;
  Shard& shard_;
  const Durability& durability_;
  const Catalog::Table table_;
  const uint64_t map_epoch_;
  std::atomic<uint64_t>& activity_;
  const std::stop_token stop_;
  size_t unflushed_bytes_ = 0;
};

}  // namespace sherwood
