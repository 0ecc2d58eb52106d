#pragma once

#include "server/main/flags.h"

namespace sherwood {

// Sends our logs and our libraries' to standard error, one line for each.
void StartLogging(const ServerFlags& flags);

}  // namespace sherwood
