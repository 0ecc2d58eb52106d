#pragma once

#include <span>

#include "server/cluster/cluster_state.h"

namespace sherwood {

// Takes the next steps toward `replicas` copies of each slot, spread evenly
// over the `living` servers that are not draining. Whatever it is told of who
// lives, it never removes a slot's last copy while a table has rows there.
//
// It only names learners. A slot's primary admits one once it has caught up.
void Plan(std::span<const ClusterState::Server> living, ClusterState& state);

}  // namespace sherwood
