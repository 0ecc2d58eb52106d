#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "base/clock.h"
#include "base/sleep.h"
#include "server/checkpoints/demand.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood {

// What a restore's check has found, and holds on to for its load: the open
// files, and the memory.
struct CheckedRestore {
  struct Table {
    KeyCounts counts;  // The keys that must be in memory.
    Demand demand;
  };

  // Keeps other tables from growing into that memory.
  void Claim(RowMemory& memory) {
    if (!claims.empty()) return;
    for (const auto& [name, table] : tables) {
      for (const KeyState key_state : kKeyStates)
        claims.emplace_back(AccountOf(memory, name, key_state),
                            table.demand.bytes[key_state]);
    }
  }

  // A server that lacks the old table, or a data directory, may have decided
  // against spilling. The check then says nothing of memory.
  void MatchDecision(const TableConfig& config) {
    const auto table = tables.find(config.name);
    if (table == tables.end() || config.spill ||
        table->second.demand.index_bytes == 0)
      return;
    claims.clear();
    tables.clear();
  }

  Checkpoint checkpoint;
  std::map<std::string, Table> tables;
  std::list<RowMemory::Claim> claims;
};

// The checked restores that wait to be loaded, by id. One is dropped once
// nobody has asked about it for a while, as when another server's check has
// failed. Thread-safe.
class CheckedRestores {
 public:
  void Put(uint64_t id, std::unique_ptr<CheckedRestore> restore) {
    const MutexLock lock(mutex_);
    waiting_[id] = {std::move(restore), SteadyClock::now()};
    if (!thread_.joinable())
      thread_ = std::jthread(std::bind_front(&CheckedRestores::Expire, this));
  }

  void Renew(uint64_t id) {
    const MutexLock lock(mutex_);
    if (waiting_.contains(id)) waiting_[id].asked = SteadyClock::now();
  }

  // Removes the restore and returns it, or returns null.
  std::unique_ptr<CheckedRestore> Take(uint64_t id) {
    const MutexLock lock(mutex_);
    auto taken = waiting_.extract(id);
    return taken ? std::move(taken.mapped().restore) : nullptr;
  }

 private:
  static constexpr std::chrono::seconds kLongestWait{10};

  struct Waiting {
    std::unique_ptr<CheckedRestore> restore;
    SteadyClock::time_point asked;
  };

  void Expire(const std::stop_token& stop) {
    while (Sleep(stop, std::chrono::seconds(1))) {
      const MutexLock lock(mutex_);
      std::erase_if(waiting_, [](const auto& entry) {
        return SteadyClock::now() > entry.second.asked + kLongestWait;
      });
    }
  }

  Mutex mutex_;
  std::map<uint64_t, Waiting> waiting_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace sherwood
