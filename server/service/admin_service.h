#pragma once

#include "server/metrics/rpc_metrics.h"
#include "server/service/service.h"
#include "server/shard/shard.h"

namespace sherwood {

// sherwood.v1.Admin.
Service AdminService(Shard& shard, RpcMetrics& metrics);

}  // namespace sherwood
