#pragma once

#include "server/durability/durability.h"
#include "server/engine/engine.h"
#include "server/rpc/service.h"

namespace sherwood {

// The methods of sherwood.v1.Admin that copy tables. Their work in the
// background ends when they are destroyed.
Service CopyMethods(Engine& engine, const Durability& durability);

}  // namespace sherwood
