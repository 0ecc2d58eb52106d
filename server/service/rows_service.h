#pragma once

#include "server/durability/durability.h"
#include "server/engine/engine.h"
#include "server/groups/groups.h"
#include "server/memory/memory_plan.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"

namespace sherwood {

// The handlers of sherwood.v1.Rows, on a training server.
Service RowsService(Engine& engine, Durability& durability, Groups& groups,
                    const MemoryPlan& memory, RpcMetrics& metrics);

}  // namespace sherwood
