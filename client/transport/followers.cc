#include "client/transport/followers.h"

#include <algorithm>

#include "base/random_id.h"
#include "base/sleep.h"
#include "core/limits.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood::internal {
namespace {

constexpr std::chrono::milliseconds kAskEvery{200};
// A follower that takes longer to say how it is counts as dead. One that is
// only busy with rows answers on another thread.
constexpr std::chrono::milliseconds kAnswerWithin{600};
// A follower is behind if another of its shard has this much less lag.
constexpr uint64_t kFarBehindUs = 5'000'000;

// Asks each follower once, and returns early only if it is stopped.
std::vector<absl::StatusOr<v1::Server>> AskHowTheyAre(
    Channels channels, const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kLookForStopEvery{20};
  std::vector<absl::StatusOr<v1::Server>> replies(channels.size());
  RpcQueue queue;
  for (size_t i = 0; i < channels.size(); ++i)
    queue.Start(*channels[i], method::kGetServer, {},
                SteadyClock::now() + kAnswerWithin, i);
  for (size_t left = channels.size(); left > 0;) {
    if (stop.stop_requested()) queue.CancelAll();
    const auto ended = queue.Next(SteadyClock::now() + kLookForStopEvery);
    if (!ended) continue;
    --left;
    if (v1::Server server; ended->reply.ok() &&
                           Decode(*ended->reply, kMaxMessageBytes, server).ok())
      replies[ended->tag] = std::move(server);
  }
  return replies;
}

}  // namespace

Followers::Followers(Channels channels,
                     std::span<const absl::StatusOr<v1::Server>> replies,
                     const SlotMap& map)
    : map_epoch_(map.epoch),
      shards_(map.shards),
      of_shard_(map.shards),
      choices_(RandomId()) {
  for (const auto& channel : channels) known_.push_back({channel});
  Learn(replies);
  if (channels.size() == shards_) return;
  watcher_ =
      std::jthread([this, all = std::vector(channels.begin(), channels.end())](
                       const std::stop_token& stop) { Watch(all, stop); });
}

std::vector<std::shared_ptr<Channel>> Followers::Choose() {
  is_in_use_ = true;
  std::vector<std::shared_ptr<Channel>> chosen;
  chosen.reserve(shards_);
  const MutexLock lock(mutex_);
  for (uint32_t shard = 0; shard < shards_; ++shard)
    chosen.push_back(Fittest(shard, {})->channel);
  return chosen;
}

const Channel* Followers::InsteadOf(std::span<const Channel* const> tried) {
  const MutexLock lock(mutex_);
  const Known* other = Fittest(Of(tried[0]).shard.value_or(0), tried);
  return other != nullptr && other->fitness < Fitness::kLoading
             ? other->channel.get()
             : nullptr;
}

bool Followers::IsReady(const Channel* channel) {
  is_in_use_ = true;
  const MutexLock lock(mutex_);
  return Of(channel).fitness < Fitness::kLoading;
}

void Followers::NoteSilent(const Channel* channel) {
  is_in_use_ = true;
  const MutexLock lock(mutex_);
  Of(channel).fitness = Fitness::kSilent;
}

Followers::Known& Followers::Of(const Channel* channel) {
  return *std::ranges::find_if(
      known_, [&](const Known& each) { return each.channel.get() == channel; });
}

const Followers::Known* Followers::Fittest(
    uint32_t shard, std::span<const Channel* const> tried) {
  std::vector<const Known*> best;
  for (const size_t i : of_shard_[shard]) {
    const Known& each = known_[i];
    if (std::ranges::count(tried, each.channel.get()) > 0) continue;
    if (!best.empty() && each.fitness < best[0]->fitness) best.clear();
    if (best.empty() || each.fitness == best[0]->fitness) best.push_back(&each);
  }
  return best.empty() ? nullptr : best[Mix64(++choices_) % best.size()];
}

void Followers::Learn(std::span<const absl::StatusOr<v1::Server>> replies) {
  std::vector<uint64_t> least_lag_us(shards_, UINT64_MAX);
  const MutexLock lock(mutex_);
  for (size_t i = 0; i < replies.size(); ++i) {
    Known& known = known_[i];
    known.fitness = Fitness::kSilent;
    if (!replies[i].ok()) continue;
    const uint32_t shard = replies[i]->shard();
    // Something else may have come up at its address.
    if (!replies[i]->has_follower() ||
        replies[i]->slot_map().epoch() != map_epoch_ || shard >= shards_ ||
        known.shard.value_or(shard) != shard)
      continue;
    if (!std::exchange(known.shard, shard)) of_shard_[shard].push_back(i);
    const v1::Follower& follower = replies[i]->follower();
    known.fitness = follower.ready() ? Fitness::kFresh : Fitness::kLoading;
    if (follower.ready())
      least_lag_us[shard] = std::min(least_lag_us[shard], follower.lag_us());
  }
  for (size_t i = 0; i < replies.size(); ++i) {
    if (known_[i].fitness == Fitness::kFresh &&
        replies[i]->follower().lag_us() - least_lag_us[replies[i]->shard()] >
            kFarBehindUs)
      known_[i].fitness = Fitness::kBehind;
  }
}

void Followers::Watch(const std::vector<std::shared_ptr<Channel>>& channels,
                      const std::stop_token& stop) {
  for (auto next = SteadyClock::now();
       Sleep(stop, next - SteadyClock::now());) {
    next = SteadyClock::now() + kAskEvery;
    if (is_in_use_.exchange(false)) Learn(AskHowTheyAre(channels, stop));
  }
}

}  // namespace sherwood::internal
