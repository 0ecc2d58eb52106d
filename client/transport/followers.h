#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "core/slot_map.h"
#include "sherwood/v1/admin.pb.h"
#include "transport/channel.h"

namespace sherwood::internal {

// The followers that a client has listed, and which of them are fit for calls.
// If there are more than shards, a thread asks each how it is several times a
// second, for as long as calls are being made. Thread-safe.
class Followers {
 public:
  // `replies` are the followers' reports on themselves, and cover each shard of
  // `map`.
  Followers(Channels channels,
            std::span<const absl::StatusOr<v1::Server>> replies,
            const SlotMap& map);

  // Returns one of the fittest for each shard, at random.
  std::vector<std::shared_ptr<Channel>> Choose() ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns a ready follower of the same shard as those that a call has tried,
  // and not among them, or null.
  const Channel* InsteadOf(std::span<const Channel* const> tried)
      ABSL_LOCKS_EXCLUDED(mutex_);

  bool IsReady(const Channel* channel) ABSL_LOCKS_EXCLUDED(mutex_);
  // Makes calls avoid a follower until it answers again.
  void NoteSilent(const Channel* channel) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // The best comes first.
  enum class Fitness : uint8_t { kFresh, kBehind, kLoading, kSilent };

  struct Known {
    std::shared_ptr<Channel> channel;
    std::optional<uint32_t> shard;  // It is absent until the first answer.
    Fitness fitness = Fitness::kSilent;
  };

  Known& Of(const Channel* channel) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns null if the shard has none but those that have been tried.
  const Known* Fittest(uint32_t shard, std::span<const Channel* const> tried)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Learn(std::span<const absl::StatusOr<v1::Server>> replies)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void Watch(const std::vector<std::shared_ptr<Channel>>& channels,
             const std::stop_token& stop);

  const uint64_t map_epoch_;
  const uint32_t shards_;
  Mutex mutex_;
  std::vector<Known> known_ ABSL_GUARDED_BY(mutex_);
  // For each shard, indices into `known_`.
  std::vector<std::vector<size_t>> of_shard_ ABSL_GUARDED_BY(mutex_);
  uint64_t choices_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> is_in_use_ = false;  // Since the thread last asked.
  std::jthread watcher_;
};

}  // namespace sherwood::internal
