#include "tests/support/proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <arpa/inet.h>
#include <stdexcept>
#include <vector>

namespace sherwood {
namespace {

sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET,
          .sin_port = htons(port),
          .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int NewSocket() {
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return fd;
}

}  // namespace

int ListenOnLoopback(std::string& address) {
  const int listener = NewSocket();
  sockaddr_in own = Loopback(0);
  auto* raw = reinterpret_cast<sockaddr*>(&own);
  socklen_t size = sizeof(own);
  if (bind(listener, raw, size) != 0 || listen(listener, 64) != 0 ||
      getsockname(listener, raw, &size) != 0) {
    throw std::runtime_error("the proxy cannot listen");
  }
  address = "127.0.0.1:" + std::to_string(ntohs(own.sin_port));
  return listener;
}

int ConnectToLoopback(uint16_t port, const std::string& host) {
  const int fd = NewSocket();
  sockaddr_in target = Loopback(port);
  inet_pton(AF_INET, host.c_str(), &target.sin_addr);
  std::ignore =
      connect(fd, reinterpret_cast<const sockaddr*>(&target), sizeof(target));
  return fd;
}

Proxy::Proxy(const std::string& server_address)
    : server_(ParseAddress(server_address).value()),
      listener_(ListenOnLoopback(address_)),
      thread_([this](const std::stop_token& stop) { Relay(stop); }) {}

Proxy::~Proxy() {
  thread_ = {};
  close(listener_);
}

void Proxy::Relay(const std::stop_token& stop) {
  // The listener, then a client and its server for each connection.
  std::vector<pollfd> fds = {{listener_, POLLIN}};
  for (bool last = false; !last;) {
    last = stop.stop_requested();
    if (cut && !last) {
      poll(nullptr, 0, 5);
      continue;
    }
    const bool break_all = last || break_now;
    for (size_t i = 2; i < fds.size(); i += 2)
      fds[i].events = stall_replies ? 0 : POLLIN;
    poll(fds.data(), fds.size(), 5);
    for (size_t i = fds.size(); i > 1; i -= 2) {
      const pollfd client = fds[i - 2];
      const pollfd server = fds[i - 1];
      if (!break_all &&
          (client.revents == 0 || Forward(client.fd, server.fd, false)) &&
          (server.revents == 0 || Forward(server.fd, client.fd, true))) {
        continue;
      }
      close(client.fd);
      close(server.fd);
      fds.erase(fds.begin() + static_cast<long>(i) - 2,
                fds.begin() + static_cast<long>(i));
      ++breaks;
    }
    if (break_all) break_now = false;
    if (fds[0].revents == 0 || last) continue;
    fds.push_back({accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC), POLLIN});
    fds.push_back({ConnectToLoopback(server_.port, server_.host), POLLIN});
  }
}

bool Proxy::Forward(int from, int to, bool is_reply) {
  char buffer[1 << 16];
  const ssize_t size = read(from, buffer, sizeof(buffer));
  if (size <= 0) return false;
  if (is_reply && swallow_replies) return true;
  if (const int odds = break_one_in;
      is_reply && odds > 0 && random_() % odds == 0)
    return false;
  return send(to, buffer, size, MSG_NOSIGNAL) == size;
}

}  // namespace sherwood
