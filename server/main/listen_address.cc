#include "server/main/listen_address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/status.h"
#include "os/resolve.h"
#include "os/unix_socket.h"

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
int Try(int (*call)(int, const sockaddr*, socklen_t), const addrinfo& info) {
  const int socket_fd = socket(info.ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
  if (socket_fd < 0) return errno;
  const int on = 1;
  setsockopt(socket_fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error =
      call(socket_fd, info.ai_addr, info.ai_addrlen) == 0 ? 0 : errno;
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
  if (const int error = Try(bind, *chosen)) {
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

absl::StatusOr<std::string> ResolveSocketPath(const std::string& path) {
  ASSIGN_OR_RETURN(sockaddr_un address, SocketAddressOf(path));
  const addrinfo info = {.ai_family = AF_UNIX,
                         .ai_addrlen = sizeof(address),
                         .ai_addr = reinterpret_cast<sockaddr*>(&address)};
  const auto refuse = [&](const char* cause) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", path, ": ", cause));
  };
  // gRPC would remove any socket that is there, even another server's.
  if (struct stat file = {}; lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) return refuse("it exists, and is no socket");
    if (const int error = Try(connect, info); error != ECONNREFUSED)
      return refuse(error == 0 ? "another process serves there"
                               : std::strerror(error));
    unlink(path.c_str());
  }
  if (const int error = Try(bind, info)) return refuse(std::strerror(error));
  unlink(path.c_str());
  return SocketUri(path);
}

}  // namespace sherwood
