#pragma once

#include "server/cluster/node.h"
#include "server/durability/durability.h"
#include "server/groups/groups.h"
#include "server/memory/memory_plan.h"
#include "server/metrics/rpc_metrics.h"
#include "server/service/service.h"
#include "server/shard/shard.h"

namespace sherwood {

// sherwood.v1.Admin. `node` is null in a fixed cluster.
Service AdminService(Shard& shard, Durability& durability, Groups& groups,
                     const MemoryPlan& memory, RpcMetrics& metrics, Node* node);

}  // namespace sherwood
