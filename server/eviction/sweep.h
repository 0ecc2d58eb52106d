#pragma once

#include <array>

#include "base/clock.h"
#include "server/eviction/evictor.h"

namespace sherwood {

// A pass over all of a table on one server, which can stop and go on.
struct Sweep {
  // Runs until the deadline, and for at least one step. Returns whether the
  // pass has ended.
  absl::StatusOr<bool> Run(Shard& shard, const TableList::Entry& table,
                           SteadyClock::time_point deadline);

  Evictor::Rule rule;
  Cause cause = Cause::kTtl;
  bool compact = false;

  // The next cell: each of the server's slots has rows, then waiting keys.
  uint32_t share = 0;
  uint64_t hash = 0;
  Evictor::FileCursor files;             // Expiry goes through these last.
  std::array<uint64_t, 2> removed = {};  // By key state.
};

}  // namespace sherwood
