// How commands show checkpoints.

#pragma once

#include "cli/command_support.h"

namespace sherwood::cli {

std::string TimeText(std::chrono::system_clock::time_point time);

Json CheckpointJson(const CheckpointInfo& info);
// Returns a checkpoint's line in a list of them.
std::vector<std::string> CheckpointRow(const CheckpointInfo& info);
// Prints a checkpoint in full, after a word such as "Saved".
void PrintCheckpoint(const Arguments& arguments, const char* verb,
                     const CheckpointInfo& info);

}  // namespace sherwood::cli
