#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "sherwood/admin.h"

namespace sherwood::cli {

// What `sherwood status` prints, in both its forms.
struct StatusView {
  nlohmann::ordered_json json = nlohmann::ordered_json::array();
  std::string text;
};

StatusView ViewOf(std::span<const ServerInfo> servers);

// Rates since `before`, which has the same servers or none, and each server's
// rows and keys against the mean.
StatusView LiveViewOf(std::span<const ServerInfo> servers,
                      std::span<const ServerInfo> before);

}  // namespace sherwood::cli
