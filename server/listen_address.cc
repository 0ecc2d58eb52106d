#include "server/listen_address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/resolve.h"
#include "core/status.h"

namespace sherwood {
namespace {

bool IsLoopback(const addrinfo& info) {
  if (info.ai_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(
        &reinterpret_cast<const sockaddr_in6*>(info.ai_addr)->sin6_addr);
  return ntohl(reinterpret_cast<const sockaddr_in*>(info.ai_addr)
                   ->sin_addr.s_addr) >>
             24 ==
         IN_LOOPBACKNET;
}

// gRPC does not say why it cannot bind. Returns errno, or 0.
int TryBind(const addrinfo& info) {
  const int socket_fd = socket(info.ai_family, SOCK_STREAM, 0);
  if (socket_fd < 0) return errno;
  const int on = 1;
  setsockopt(socket_fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error =
      bind(socket_fd, info.ai_addr, info.ai_addrlen) == 0 ? 0 : errno;
  close(socket_fd);
  return error;
}

}  // namespace

absl::StatusOr<std::string> ResolveListenAddress(const std::string& address,
                                                 bool any_host) {
  ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address));
  ASSIGN_OR_RETURN(const auto list, ResolveHost(parsed));
  const addrinfo* chosen = list.get();
  while (chosen != nullptr && chosen->ai_family != AF_INET)
    chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = list.get();

  if (!any_host && !IsLoopback(*chosen)) {
    return Invalid(address,
                   " is not a loopback address, and anyone who reached it "
                   "would be let in. Pass --tls-cert and --tls-key with "
                   "--write-tokens or --client-ca, or else --insecure if the "
                   "network is private");
  }
  if (const int error = TryBind(*chosen)) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address, ": ", std::strerror(error)));
  }
  char host[NI_MAXHOST] = {};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, host, sizeof(host), nullptr,
              0, NI_NUMERICHOST);
  return chosen->ai_family == AF_INET6
             ? absl::StrCat("[", host, "]:", parsed.port)
             : absl::StrCat(host, ":", parsed.port);
}

}  // namespace sherwood
