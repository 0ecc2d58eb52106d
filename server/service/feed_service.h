#pragma once

#include "server/memory/memory_plan.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"
#include "server/slots/shard.h"

namespace sherwood {

// The handlers of sherwood.v1.Feed.
Service FeedService(Shard& shard, const MemoryPlan& memory,
                    RpcMetrics& metrics);

}  // namespace sherwood
