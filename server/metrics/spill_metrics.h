#pragma once

#include "server/engine/engine.h"
#include "server/metrics/samples.h"

namespace sherwood {

// Adds nothing unless some table spills, and waits for no disk.
void CollectSpill(Engine& engine, Samples& samples);

}  // namespace sherwood
