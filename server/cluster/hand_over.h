#pragma once

#include "base/sleep.h"
#include "server/cluster/node.h"

namespace sherwood {

// Moves a stopping server's slots to the others. It returns when none are left,
// when `pause` says to, or when the others cannot take more and no rows would
// be lost.
void HandOver(Node& node, Pause pause);

}  // namespace sherwood
