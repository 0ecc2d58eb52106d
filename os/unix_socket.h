#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "base/status.h"

namespace sherwood {

inline constexpr std::string_view kUnixScheme = "unix:";

// Returns the path of "unix:PATH". But "unix:7440" is a host and a port.
inline std::optional<std::string> SocketPathOf(const std::string& address) {
  if (!address.starts_with(kUnixScheme)) return std::nullopt;
  std::string path = address.substr(kUnixScheme.size());
  if (!path.empty() &&
      path.find_first_not_of("0123456789") == std::string::npos)
    return std::nullopt;
  return path;
}

inline absl::StatusOr<sockaddr_un> SocketAddressOf(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path) ||
      path.find('\0') != std::string::npos)
    return Invalid("'", absl::CHexEscape(path),
                   "' cannot be a Unix socket: its path must have 1 to ",
                   sizeof(address.sun_path) - 1, " bytes");
  path.copy(address.sun_path, path.size());
  return address;
}

// Returns a socket's address in the form that gRPC takes, whatever characters
// the path has.
inline std::string SocketUri(const std::string& path) {
  std::string uri(kUnixScheme);
  for (const char c : path)
    absl::StrAppend(&uri, "%", absl::BytesToHexString({&c, 1}));
  return uri;
}

}  // namespace sherwood
