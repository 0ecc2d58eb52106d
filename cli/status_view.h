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

// Shows each server's rates since `before`, and its rows and load against the
// mean. Servers may have joined or left in between.
StatusView LiveViewOf(std::span<const ServerInfo> servers,
                      std::span<const ServerInfo> before);

}  // namespace sherwood::cli
