// How commands show tables.

#pragma once

#include <span>
#include <string>

#include "cli/command_support.h"

namespace sherwood::cli {

// Converts through the shortest text, or 0.1 would print as 0.10000000149.
Json ToJson(float value);

// The seed is a string, since many readers of JSON round large numbers.
Json ToJson(const TableConfig& config);
Json ToJson(const TableInfo& table);

// These show one table in full, and a list with a line for each.
std::string TableText(const TableInfo& table);
std::string TablesText(std::span<const TableInfo> tables);

}  // namespace sherwood::cli
