#pragma once

#include "server/durability/durability.h"
#include "server/groups/groups.h"
#include "server/metrics/rpc_metrics.h"
#include "server/service/service.h"
#include "server/shard/shard.h"

namespace sherwood {

// sherwood.v1.Rows: decodes, checks sizes, calls the shard and encodes.
Service RowsService(Shard& shard, Durability& durability, Groups& groups,
                    RpcMetrics& metrics);

}  // namespace sherwood
