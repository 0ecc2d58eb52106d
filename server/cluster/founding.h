#pragma once

#include "server/cluster/state_store.h"
#include "server/state/server_files.h"

namespace sherwood {

// Reads the state of the cluster that a server is about to join, and checks
// that the server belongs there. The first server makes the cluster. Fails with
// UNAVAILABLE while etcd is away, or servers of an earlier version run.
absl::StatusOr<SharedState> FindCluster(Etcd& etcd, const ServerFiles& files,
                                        const ClusterOptions& options,
                                        uint32_t slots);

}  // namespace sherwood
