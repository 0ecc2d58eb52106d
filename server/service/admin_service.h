#pragma once

#include "server/cluster/node.h"
#include "server/durability/durability.h"
#include "server/engine/engine.h"
#include "server/groups/groups.h"
#include "server/memory/memory_plan.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood {

// What every kind of server says of itself, except for its time.
v1::Server DescribeProcess(uint32_t shard, const SlotMap& map, RowMemory& rows,
                           const MemoryPlan& memory, RpcMetrics& metrics);

// The handlers of sherwood.v1.Admin. `node` is null in a fixed cluster.
Service AdminService(Engine& engine, Durability& durability, Groups& groups,
                     const MemoryPlan& memory, RpcMetrics& metrics, Node* node);

}  // namespace sherwood
