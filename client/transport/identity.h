#pragma once

#include <optional>
#include <string>

#include "proto/credentials.h"
#include "sherwood/client_options.h"

namespace sherwood::internal {

// A client's credentials, read and checked.
struct Identity {
  static absl::StatusOr<Identity> Load(const ClientOptions& options);

  std::optional<Tls> tls;
  std::string server_name;
  std::string authorization;  // The token's header, or empty.
};

}  // namespace sherwood::internal
