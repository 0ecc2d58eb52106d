#pragma once

#include "server/main/flags.h"

namespace sherwood {

// Recovers, and serves until SIGINT or SIGTERM. Returns the exit code.
int RunServer(const ServerFlags& flags);

}  // namespace sherwood
