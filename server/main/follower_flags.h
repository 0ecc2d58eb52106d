#pragma once

#include <CLI/CLI.hpp>

#include "server/follower/options.h"

namespace sherwood {

// Adds a follower's flags. Call it after all of a training server's.
void AddFollower(CLI::App& app, FollowerOptions& options);
// Throws a CLI::ParseError for flags that do not go together.
void CheckFollower(const CLI::App& app, const FollowerOptions& options);

}  // namespace sherwood
