#pragma once

#include "server/durability/durability.h"
#include "server/groups/groups.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"

namespace sherwood {

// The methods of sherwood.v1.Rows that write. They answer after the commit.
// Without `may_wait`, a call that needs the disk ends with ColdReads::Pending.
Service WriteMethods(Engine& engine, Durability& durability, Groups& groups,
                     RpcMetrics& metrics, bool may_wait);

}  // namespace sherwood
