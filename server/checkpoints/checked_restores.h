#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "core/clock.h"
#include "core/sleep.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood {

// What a restore's check has found, and holds on to for its load: the open
// files, and the memory.
struct CheckedRestore {
  struct Table {
    KeyCounts counts;
    Sizes bytes = {};  // The least memory for each key state.
  };

  // Keeps other tables from growing into that memory.
  void Claim(RowMemory& memory) {
    if (!claims.empty()) return;
    for (const auto& [name, table] : tables) {
      for (const KeyState key_state : kKeyStates)
        claims.emplace_back(AccountOf(memory, name, key_state),
                            table.bytes[key_state]);
    }
  }

  Checkpoint checkpoint;
  std::map<std::string, Table> tables;
  std::list<RowMemory::Claim> claims;
};

// Those that wait to be loaded, by id. One goes once nobody has asked after it
// for a while, as when another server's check has failed. Thread-safe.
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

  // Or null.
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
