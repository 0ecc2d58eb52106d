#pragma once

#include "server/service/service.h"
#include "server/shard/shard.h"

namespace sherwood {

// sherwood.v1.Admin.
Service AdminService(Shard& shard);

}  // namespace sherwood
