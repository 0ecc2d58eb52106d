#pragma once

#include <set>
#include <span>

#include "server/cluster/cluster_state.h"

namespace sherwood {

// Takes the next steps toward `replicas` copies of each slot, spread evenly
// over the `living` servers that are not draining. The `unfit` are given no
// more.
//
// It may be wrong about who lives, so it only names primaries and learners. A
// slot's primary, which thereby shows that it lives, removes the copies that
// are not trusted, and admits a learner that has caught up.
void Plan(std::span<const ClusterState::Server> living,
          const std::set<uint64_t>& unfit, ClusterState& state);

}  // namespace sherwood
