// Who is alive, by leases in etcd. That only suggests a failure: nothing's
// safety rests on it.

#pragma once

#include <map>
#include <thread>

#include "server/cluster/cluster_state.h"
#include "server/cluster/etcd.h"

namespace sherwood {

// Where in etcd the servers are listed.
inline constexpr char kServersFolder[] = "servers";

// Keeps a server listed for as long as it exists.
class Presence {
 public:
  Presence(Etcd& etcd, const ClusterState::Server& self);

  // While it is not, its lease is left to lapse.
  std::atomic<bool> is_fit = true;

 private:
  void Run(const std::stop_token& stop);
  absl::Status Renew();

  Etcd& etcd_;
  const ClusterState::Server self_;
  int64_t lease_ = 0;
  bool listed_ = false;
  bool was_listed_ = false;
  std::jthread thread_;
};

// Reads the list. The server that has been on it for longest is the planner.
class Roll {
 public:
  explicit Roll(Etcd& etcd) : etcd_(etcd) {}

  // Who to plan for, or nothing if that is not for this server to do now. Call
  // it several times a second.
  absl::StatusOr<std::optional<std::vector<ClusterState::Server>>> Call(
      uint64_t own_life, const ClusterState& state);

 private:
  Etcd& etcd_;
  SteadyClock::time_point last_call_;
  SteadyClock::time_point steady_since_;
  std::map<uint64_t, SteadyClock::time_point> last_seen_;  // By server.
};

}  // namespace sherwood
