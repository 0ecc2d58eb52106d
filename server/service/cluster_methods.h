#pragma once

#include "server/cluster/node.h"
#include "server/rpc/service.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood {

v1::Cluster Describe(const Node& node);

// The methods of sherwood.v1.Admin that need an elastic cluster. They fail if
// `node` is null.
Service ClusterMethods(Node* node);

}  // namespace sherwood
