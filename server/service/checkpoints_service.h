#pragma once

#include "server/checkpoints/checkpoints.h"
#include "server/rpc/service.h"

namespace sherwood {

// sherwood.v1.Checkpoints, for one thread. With null, every call is refused.
Service CheckpointsService(Checkpoints* checkpoints);

}  // namespace sherwood
