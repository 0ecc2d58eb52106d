#pragma once

#include <cstddef>

#include "server/follower/follower.h"
#include "server/metrics/samples.h"

namespace sherwood {

// Reads a follower's standing, tables and memory. Its tables have metrics of
// their own, so that a sum of a cluster's rows leaves out its followers'.
void CollectFollower(Follower& follower, size_t memory_limit_bytes,
                     Samples& samples);

}  // namespace sherwood
