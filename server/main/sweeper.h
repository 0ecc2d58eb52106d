#pragma once

#include <map>
#include <optional>
#include <thread>

#include "server/durability/durability.h"
#include "server/engine/engine.h"
#include "server/eviction/sweep.h"

namespace sherwood {

// The thread for what no write waits for: it expires keys, follows a limit that
// has been lowered, and gives back the memory of keys that have gone.
class Sweeper {
 public:
  Sweeper(Engine& engine, const Durability& durability);

 private:
  struct Progress {
    std::optional<Sweep> sweep;
    SteadyClock::duration spent = {};  // The time spent on that sweep.
    SteadyClock::time_point rested;
    // When the last expiry began.
    uint64_t swept_ticks = 0;
    std::optional<uint32_t> swept_ttl;
    Sizes peak = {};  // It is reset by each compaction.
  };

  void Run(const std::stop_token& stop);
  // These return whether there is more to do at once.
  bool Tend();
  bool Tend(const Catalog::Entry& table, Progress& progress);
  bool Trim(StoredTable& rows);
  bool TrimDisk();
  static std::optional<Sweep> NextSweep(const Catalog::Entry& table,
                                        Progress& progress);

  Engine& engine_;
  Shard& shard_;
  const Durability& durability_;
  std::map<uint64_t, Progress> progress_;  // By table.
  std::jthread thread_;
};

}  // namespace sherwood
