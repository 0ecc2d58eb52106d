#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sherwood/client_options.h"

namespace sherwood::cli {

inline constexpr double kDefaultTimeoutSeconds = 5;

// The arguments that several families of commands share. A command's own flags
// are in a struct beside it.
struct Arguments {
  std::string servers = "127.0.0.1:7440";
  std::optional<double> timeout_s;
  bool json = false;
  bool accept_data_loss = false;
  Credentials credentials;

  std::string table;
  std::string new_name;
  std::string checkpoint;  // A name or, for commands with no server, a path.
  std::vector<std::string> tables;
  bool yes = false;
};

}  // namespace sherwood::cli
