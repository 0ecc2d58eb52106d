#pragma once

#include "server/durability/durability.h"
#include "server/groups/groups.h"
#include "server/metrics/rpc_metrics.h"
#include "server/service/budget.h"
#include "server/service/service.h"
#include "server/shard/shard.h"

namespace sherwood {

// sherwood.v1.Rows: decodes, checks sizes, calls the shard and encodes. Replies
// hold a share of `replies` until gRPC has sent them.
Service RowsService(Shard& shard, Durability& durability, Groups& groups,
                    Budget& replies, RpcMetrics& metrics);

}  // namespace sherwood
