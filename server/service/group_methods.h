#pragma once

#include "server/durability/durability.h"
#include "server/groups/groups.h"
#include "server/rpc/service.h"

namespace sherwood {

// The methods of sherwood.v1.Admin that are about groups.
Service GroupMethods(Shard& shard, Durability& durability, Groups& groups);

}  // namespace sherwood
