#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "client/transport/exchange.h"
#include "client/transport/followers.h"
#include "core/slot_map.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood::internal {

// One slot map, and a connection to each of its shards.
struct Routes {
  std::vector<uint32_t> SlotsOf(uint32_t shard) const;

  SlotMap map;
  std::vector<std::shared_ptr<Channel>> shards;
};

using SharedRoutes = std::shared_ptr<const Routes>;

// A fixed cluster's routes, or the latest of an elastic one's. It has no
// thread: calls that fail or wait ask the servers for a newer map.
// Among followers, each call has routes of its own. Thread-safe.
class Router {
 public:
  // `seeds` are the servers that the user listed, and `replies` are their
  // reports on themselves. A fixed cluster needs a reply from every shard, and
  // followers need one answer for each shard. For an elastic cluster any reply
  // will do.
  static absl::StatusOr<std::unique_ptr<Router>> Open(
      Channels seeds, std::span<const absl::StatusOr<v1::Server>> replies);

  SharedRoutes routes() const ABSL_LOCKS_EXCLUDED(mutex_);
  bool is_elastic() const { return cluster_id_ != 0; }
  // Returns null unless the servers are followers.
  Followers* followers() const { return followers_.get(); }

  // Returns the test of whether `used` has been replaced by newer routes.
  Outdated Watch(SharedRoutes used);

 private:
  void Refresh(const Channel* hint) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Adopt(const v1::Server& server) ABSL_LOCKS_EXCLUDED(mutex_);

  std::vector<std::shared_ptr<Channel>> seeds_;
  // The seeds that are Unix sockets, by the address that the map has for each.
  std::map<std::string, std::shared_ptr<Channel>> local_;
  uint64_t cluster_id_ = 0;
  std::unique_ptr<Followers> followers_;

  Mutex refresh_mutex_;  // Held while one thread asks, for all.
  size_t turn_ = 0;      // Guarded by `refresh_mutex_`.
  mutable Mutex mutex_;
  SharedRoutes routes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
