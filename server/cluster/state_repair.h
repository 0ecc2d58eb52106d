#pragma once

#include <list>
#include <set>

#include "server/cluster/link.h"
#include "server/cluster/state_store.h"

namespace sherwood {

// Puts the cluster's state back into an etcd that has lost it. Thread-safe.
//
// Each answer on a link brings any later state with it. So once every server
// that could have one has answered, this server's is the last that the cluster
// acted on.
class StateRepair {
 public:
  explicit StateRepair(StateStore& store) : store_(store) {}

  // Call this each time that etcd is found to have no state, or an old one.
  // Until it can act, it fails with UNAVAILABLE and names the servers that it
  // waits for.
  absl::Status PutBack(const StateStore::Version& stored,
                       const StateKeeper& own, uint64_t own_life,
                       const std::list<Link>& links)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Call this when etcd has the state.
  void StopWaiting() ABSL_LOCKS_EXCLUDED(mutex_);

  bool is_waiting() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Stops waiting for the server at this address. Returns false if it was not
  // awaited.
  bool DoWithout(const std::string& address) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Wait {
    SteadyClock::time_point since;
    uint64_t epoch = 0;             // This server's epoch at that time.
    std::set<std::string> awaited;  // Addresses.
    std::set<std::string> given_up;
  };

  StateStore& store_;
  mutable Mutex mutex_;  // Taken before the node's.
  std::optional<Wait> wait_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
