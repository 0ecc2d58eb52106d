#pragma once

#include <optional>
#include <string>

#include "transport/credentials.h"

namespace sherwood::internal {

// Where a caller's credentials are. All but `server_name` are paths, and each
// may be empty.
struct IdentityFiles {
  std::string ca, server_name, cert, key, token;
};

// A caller's credentials, read and checked, and the transports it may use.
struct Identity {
  static absl::StatusOr<Identity> Load(const IdentityFiles& files);
  // Whether the files that this was loaded from now hold something else. It is
  // false while one of them cannot be read.
  bool IsOutdated(const IdentityFiles& files) const;

  std::optional<Tls> tls;
  std::string server_name;
  std::string authorization;  // The token's header, or empty.
  bool may_share_memory = false;
};

}  // namespace sherwood::internal
