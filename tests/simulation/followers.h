#pragma once

#include "tests/simulation/world.h"

namespace sherwood::simulation {

// Fails the simulation unless the followers soon serve just what the cluster
// does: the same tables, keys and bits. It is for when writes have stopped.
void ExpectFollowersToCatchUp(const World& world);

}  // namespace sherwood::simulation
