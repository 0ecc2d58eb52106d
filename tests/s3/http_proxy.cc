#include "tests/s3/http_proxy.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "os/address.h"
#include "tests/support/proxy.h"

namespace sherwood::s3 {
namespace {

bool BecomesReadable(int socket, const std::stop_token& stop) {
  for (pollfd readable = {socket, POLLIN}; !stop.stop_requested();)
    if (poll(&readable, 1, 10) > 0) return true;
  return false;
}

// False at the end of the stream.
bool ReceiveMore(int socket, std::string& bytes, const std::stop_token& stop) {
  char buffer[1 << 16];
  if (!BecomesReadable(socket, stop)) return false;
  const ssize_t size = read(socket, buffer, sizeof(buffer));
  if (size > 0) bytes.append(buffer, size);
  return size > 0;
}

// A request or a reply. It is empty if the stream ends first.
std::string ReceiveMessage(int socket, const std::stop_token& stop) {
  for (std::string bytes; ReceiveMore(socket, bytes, stop);) {
    const size_t end = bytes.find("\r\n\r\n");
    if (end == bytes.npos) continue;
    const std::string head = bytes.substr(0, end);
    const size_t length = head.find("\nContent-Length:");
    const size_t size =
        length == head.npos ? 0 : std::stoul(head.substr(length + 16));
    if (absl::StrContains(head, "chunked") ? bytes.ends_with("\n0\r\n\r\n")
                                           : bytes.size() >= end + 4 + size)
      return bytes;
  }
  return "";
}

void SendAll(int socket, const std::string& bytes) {
  send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

}  // namespace

bool HttpProxy::Exchange::Is(const std::string& method,
                             const std::string& text) const {
  return head.starts_with(method) && absl::StrContains(head, text);
}

std::string HttpProxy::Exchange::Forward() const {
  const Descriptor server(ConnectToLoopback(server_port_));
  SendAll(server.get(), absl::StrCat(head, "Connection: close\r\n\r\n", body));
  return ReceiveMessage(server.get(), stop_);
}

std::string HttpProxy::Exchange::Stall(const std::string& start) const {
  SendAll(client_, start);
  BecomesReadable(client_, stop_);
  return "";
}

HttpProxy::HttpProxy(const std::string& server_address, Rule rule)
    : server_port_(ParseAddress(server_address).value().port),
      rule_(std::move(rule)),
      listener_(ListenOnLoopback(address_)),
      thread_([this](const std::stop_token& stop) { Accept(stop); }) {}

int HttpProxy::Count(const std::string& method, const std::string& text) {
  const MutexLock lock(mutex_);
  return static_cast<int>(std::ranges::count_if(
      seen_, [&](const Exchange& seen) { return seen.Is(method, text); }));
}

std::string HttpProxy::Answer(int status, const std::string& body,
                              const std::string& headers) {
  return absl::StrCat("HTTP/1.1 ", status, " \r\nConnection: close\r\n",
                      headers, "Content-Length: ", body.size(), "\r\n\r\n",
                      body);
}

std::string HttpProxy::Error(int status, const std::string& code,
                             const std::string& more_xml) {
  return Answer(status, absl::StrCat("<?xml version=\"1.0\"?>\n<Error><Code>",
                                     code, "</Code>", more_xml, "</Error>"));
}

void HttpProxy::Accept(const std::stop_token& stop) {
  std::list<std::jthread> clients;
  while (BecomesReadable(listener_.get(), stop)) {
    const int client = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    clients.emplace_back([=, this] { Serve(Descriptor(client), stop); });
  }
}

void HttpProxy::Serve(const Descriptor& client, const std::stop_token& stop) {
  const std::string bytes = ReceiveMessage(client.get(), stop);
  if (bytes.empty()) return;
  Exchange exchange;
  exchange.client_ = client.get();
  exchange.server_port_ = server_port_;
  exchange.stop_ = stop;
  exchange.head = bytes.substr(0, bytes.find("\r\n\r\n") + 2);
  {
    const MutexLock lock(mutex_);
    seen_.push_back(exchange);
  }
  exchange.body = bytes.substr(exchange.head.size() + 2);
  SendAll(client.get(), rule_(exchange));
}

HttpProxy::Rule OnFirstTry(const HttpProxy::Rule& fault) {
  return [fault, mutex = std::make_shared<Mutex>(),
          seen = std::make_shared<std::set<std::string>>()](
             HttpProxy::Exchange& exchange) {
    const std::string& head = exchange.head;
    const size_t range = head.find("\nrange:");
    const std::string name = head.substr(0, head.find('\r')) +
                             (range == head.npos ? "" : head.substr(range, 20));
    MutexLock lock(*mutex);
    const bool is_first = seen->insert(name).second;
    lock.unlock();
    return is_first ? fault(exchange) : exchange.Forward();
  };
}

}  // namespace sherwood::s3
