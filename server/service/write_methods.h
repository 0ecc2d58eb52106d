#pragma once

#include "server/durability/durability.h"
#include "server/groups/groups.h"
#include "server/metrics/rpc_metrics.h"
#include "server/service/service.h"

namespace sherwood {

// The methods of sherwood.v1.Rows that write. They answer after the commit.
Service WriteMethods(Shard& shard, Durability& durability, Groups& groups,
                     RpcMetrics& metrics);

}  // namespace sherwood
