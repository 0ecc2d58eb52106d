#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/random_id.h"
#include "client/calls/acknowledged.h"
#include "client/calls/recent_plans.h"
#include "client/calls/writer_pool.h"
#include "client/known_tables.h"
#include "client/router.h"
#include "client/transport/ask.h"
#include "core/slot_map.h"
#include "proto/marks_codec.h"
#include "sherwood/client_options.h"
#include "transport/channel.h"

namespace sherwood::internal {

// Checks the options, and opens a channel to each of a comma-separated list.
absl::StatusOr<std::vector<std::shared_ptr<Channel>>> OpenChannels(
    const std::string& servers, const ClientOptions& options);

// Returns a request for a server's report on itself, from a client that has no
// call held up.
inline v1::GetServerRequest IdleRequest() {
  v1::GetServerRequest request;
  request.set_is_idle(true);
  return request;
}

inline bool IsOutdated(const absl::Status& status) {
  return absl::IsUnavailable(status);
}
template <typename T>
bool IsOutdated(const absl::StatusOr<T>& result) {
  return IsOutdated(result.status());
}
template <typename T>
bool IsOutdated(const std::vector<absl::StatusOr<T>>& results) {
  return std::ranges::any_of(results,
                             [](const auto& each) { return IsOutdated(each); });
}

// What a client knows of its servers. Thread-safe.
class Cluster {
 public:
  // Connects, and checks that the servers are one whole cluster.
  static absl::StatusOr<std::shared_ptr<Cluster>> Connect(
      const std::string& servers, const ClientOptions& options);

  // Some of the shards, in whichever map is the latest when they are asked.
  struct Shards {
    Channels In(const Routes& routes) const {
      const Channels rest = Channels(routes.shards).subspan(skipped);
      return rest.first(std::min(count, rest.size()));
    }

    const Cluster& cluster;
    size_t skipped;
    size_t count;
  };

  Cluster(const ClientOptions& options, std::unique_ptr<Router> router,
          uint64_t server_time_us);

  SteadyClock::time_point Deadline() const {
    return SteadyClock::now() + options.timeout;
  }
  // These select shard 0, the other shards, and all of them.
  Shards first() const { return {*this, 0, 1}; }
  Shards others() const { return {*this, 1, SIZE_MAX}; }
  Shards all() const { return {*this, 0, SIZE_MAX}; }

  // Returns attempt(routes). In an elastic cluster, it tries again with the
  // latest routes for as long as the result is UNAVAILABLE.
  template <typename Attempt>
  auto Rerouting(Attempt attempt) const {
    while (true) {
      auto result = attempt(router->routes());
      if (!router->is_elastic() || !IsOutdated(result)) return result;
    }
  }

  // Has the servers check that no slot has lost a write that it acknowledged to
  // this client. It is for requests that are not routed by key.
  template <typename Request>
  void AddMarksToCheck(Request& request) const {
    std::vector<uint32_t> all(options.accept_data_loss ? 0 : slots);
    std::iota(all.begin(), all.end(), 0);
    for (const SlotMark& mark : acknowledged.In(all))
      AddMark(*request.mutable_seen(), mark);
  }

  const ClientOptions options;
  const std::unique_ptr<Router> router;
  const uint32_t slots;
  // The job that the client's saves belong to, unless they name another.
  const std::string job = std::to_string(RandomId());
  WriterPool writers;
  Acknowledged acknowledged;
  KnownTables known_tables;
  RecentPlans recent_plans;
};

// Asks some shards, and again after a change of map. A request that has a field
// for the map's epoch gets it, so all the replies are for one map.
template <typename Reply, typename Request>
std::vector<absl::StatusOr<Reply>> AskEach(Cluster::Shards shards,
                                           const char* method, Request request,
                                           SteadyClock::time_point deadline) {
  Router& router = *shards.cluster.router;
  return shards.cluster.Rerouting([&](const SharedRoutes& routes) {
    if constexpr (requires { request.slot_map_epoch(); }) {
      if (router.is_elastic()) request.set_slot_map_epoch(routes->map.epoch);
    }
    return AskEach<Reply>(shards.In(*routes), method, request, deadline,
                          router.Watch(routes), router.followers());
  });
}

template <typename Reply, typename Request>
absl::StatusOr<std::vector<Reply>> AskAll(Cluster::Shards shards,
                                          const char* method,
                                          const Request& request,
                                          SteadyClock::time_point deadline) {
  return AllOf(AskEach<Reply>(shards, method, request, deadline));
}

// Asks shard 0, which makes the cluster's decisions.
template <typename Reply, typename Request>
absl::StatusOr<Reply> AskFirst(const Cluster& cluster, const char* method,
                               const Request& request,
                               SteadyClock::time_point deadline) {
  return std::move(
      AskEach<Reply>(cluster.first(), method, request, deadline)[0]);
}

}  // namespace sherwood::internal
