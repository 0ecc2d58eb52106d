// How `tables` and `status` show the tables that spill.

#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>

#include "sherwood/admin.h"

namespace sherwood::cli {

// A table that no longer has `spill` may still have cold rows.
inline bool ShowsSpill(const TableInfo& table) {
  return table.config.spill || table.cold_rows > 0;
}

// These two return "-" and null until a row has been pulled.
std::string HitRateText(const Hits& hits);
nlohmann::ordered_json HitRateJson(const Hits& hits);

// A server's part of `status`. These are null and empty if nothing spills.
nlohmann::ordered_json SpillJson(const std::optional<SpillInfo>& spill);
std::string SpillText(std::span<const ServerInfo> servers);

}  // namespace sherwood::cli
