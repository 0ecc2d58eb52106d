#pragma once

#include <nlohmann/json.hpp>

#include "cli/inspect/report.h"

namespace sherwood::inspect {

// Returns null for an empty spread.
nlohmann::ordered_json JsonOf(const Spread& spread);
nlohmann::ordered_json JsonOf(const Report& report);

}  // namespace sherwood::inspect
