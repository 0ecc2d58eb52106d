#pragma once

#include <span>

#include "server/cluster/report.h"

namespace sherwood {

// Takes the next steps toward `replicas` copies of each slot: in different
// zones, and spread evenly over the servers that are up and not draining. A
// server gets only what it has room for, from a primary that it can talk with.
// Each server that is up must be among the `living`.
void Balance(std::span<const Report> living, ClusterState& state);

}  // namespace sherwood
