#pragma once

#include "core/sleep.h"
#include "server/cluster/node.h"

namespace sherwood {

// For before a server stops: moves its slots to the others. It returns when
// none are left, when the others cannot take more, or when `pause` says to.
void HandOver(Node& node, Pause pause);

}  // namespace sherwood
