#pragma once

#include <netdb.h>
#include <sys/socket.h>

#include <string>

#include "base/owned.h"
#include "os/address.h"

namespace sherwood {

// Returns the host's TCP addresses, of which there is at least one.
inline absl::StatusOr<Owned<addrinfo, freeaddrinfo>> ResolveHost(
    const Address& address) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV,
                          .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(),
                      std::to_string(address.port).c_str(), &hints, &list))
    return Invalid("cannot resolve '", address.host,
                   "': ", gai_strerror(error));
  return Owned<addrinfo, freeaddrinfo>(list);
}

}  // namespace sherwood
