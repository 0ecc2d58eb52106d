#pragma once

#include <span>

#include "server/cluster/report.h"

namespace sherwood {

// Notes who lives, gives each slot a primary that can serve it, and takes the
// next steps toward `replicas` copies of each.
//
// It may be wrong about who lives, so it takes no copy from a server that is
// up. It only names primaries, learners and copies that are to leave. A slot's
// primary, which thereby shows that it lives, admits and removes copies.
void Plan(std::span<const Report> living, ClusterState& state);

}  // namespace sherwood
