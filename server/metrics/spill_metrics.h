#pragma once

#include "server/engine/engine.h"
#include "server/metrics/samples.h"

namespace sherwood {

// Adds the metrics of spilling, if some table spills. It waits for no disk.
void CollectSpill(Engine& engine, Samples& samples);

}  // namespace sherwood
