#pragma once

#include <vector>

#include "server/follower/follower.h"
#include "server/memory/memory_plan.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"

namespace sherwood {

// All that a follower serves. It refuses each method that would change
// anything. `threads` is for rows.
std::vector<HostedService> FollowerServices(Follower& follower,
                                            const MemoryPlan& memory,
                                            RpcMetrics& metrics,
                                            unsigned threads);

}  // namespace sherwood
