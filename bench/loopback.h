#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <string>
#include <utility>

#include "bench/store.h"
#include "os/address.h"

namespace sherwood::bench {

inline int NewTcpSocket() {
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return fd;
}

// A socket, and the free port that it has.
inline std::pair<int, uint16_t> BindOnLoopback() {
  sockaddr_in address = {.sin_family = AF_INET,
                         .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  const int fd = NewTcpSocket();
  if (bind(fd, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) != 0)
    Fail("there is no free port");
  return {fd, ntohs(address.sin_port)};
}

inline int ConnectOnLoopback(const std::string& to) {
  const sockaddr_in address = {.sin_family = AF_INET,
                               .sin_port = htons(Must(ParseAddress(to)).port),
                               .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int fd = NewTcpSocket();
  if (connect(fd, reinterpret_cast<const sockaddr*>(&address),
              sizeof(address)) != 0)
    Fail("cannot connect to " + to);
  return fd;
}

}  // namespace sherwood::bench
