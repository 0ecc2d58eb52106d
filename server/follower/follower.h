#pragma once

#include <memory>
#include <string>

#include "base/clock.h"
#include "core/key_range.h"
#include "server/follower/model.h"
#include "server/follower/options.h"

namespace sherwood {

// A read-only server's tables, and how up to date they are. The source's thread
// fills and publishes them, and calls read them. Thread-safe.
class Follower {
 public:
  struct Standing {
    // When it last had all that its source had. At first, when it started.
    SteadyClock::time_point fresh_at;
    // For a follower of a cluster, how many of its slots' mutations it has. For
    // a follower of a folder, when the checkpoint in service was saved, in
    // seconds since 1970.
    uint64_t version = 0;
    std::string checkpoint;  // The one in service, if any.
    bool is_pinned = false;
    std::string trouble;  // Why it cannot catch up, if it cannot.
  };

  Follower(FollowerOptions options, uint32_t shard, SlotMap slot_map);

  const FollowerOptions& options() const { return options_; }
  uint32_t shard() const { return shard_; }
  const SlotMap& slot_map() const { return slot_map_; }
  const KeyRange& own_keys() const { return own_keys_; }
  ServedStore& store() { return store_; }

  std::shared_ptr<const Model> model() const ABSL_LOCKS_EXCLUDED(mutex_);
  Standing standing() const ABSL_LOCKS_EXCLUDED(mutex_);
  SteadyClock::duration lag() const {
    return SteadyClock::now() - standing().fresh_at;
  }
  // Fails with UNAVAILABLE, saying why, until it has loaded its tables once.
  absl::Status CheckReady() const;

  // Only the source's thread calls the methods below. Report logs a change of
  // trouble.
  std::shared_ptr<ServedTable> NewTable(const TableConfig& config);
  void Publish(Model model) ABSL_LOCKS_EXCLUDED(mutex_);
  void Report(Standing standing) ABSL_LOCKS_EXCLUDED(mutex_);
  // Long work calls this between reports. A thread that hangs, as on a dead
  // mount, cannot say so, and its silence counts as trouble.
  void NoteProgress() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const FollowerOptions options_;
  const uint32_t shard_;
  const SlotMap slot_map_;
  const KeyRange own_keys_;
  ServedStore store_;
  mutable Mutex mutex_;
  std::shared_ptr<const Model> model_ ABSL_GUARDED_BY(mutex_);
  Standing standing_ ABSL_GUARDED_BY(mutex_);
  SteadyClock::time_point progress_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
