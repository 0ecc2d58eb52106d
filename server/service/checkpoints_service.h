#pragma once

#include "server/checkpoints/checkpoints.h"
#include "server/rpc/service.h"

namespace sherwood {

// The handlers of sherwood.v1.Checkpoints, for one thread. If `checkpoints` is
// null, every call is refused.
Service CheckpointsService(Checkpoints* checkpoints);

}  // namespace sherwood
