#pragma once

#include <atomic>
#include <random>
#include <string>
#include <thread>
#include "os/address.h"

namespace sherwood {

// A socket that listens on a free port, which `address` is set to.
int ListenOnLoopback(std::string& address);
// If the connection fails, so does the first read.
int ConnectToLoopback(uint16_t port, const std::string& host = "127.0.0.1");

// Relays TCP to a server on loopback. Replies can be made to vanish, and all
// traffic to wait.
class Proxy {
 public:
  explicit Proxy(const std::string& server_address);
  ~Proxy();

  const std::string& address() const { return address_; }

  // Holds all traffic back, to arrive late.
  std::atomic<bool> cut = false;
  // Throws away whatever the server sends.
  std::atomic<bool> swallow_replies = false;
  // Leaves whatever the server sends unread.
  std::atomic<bool> stall_replies = false;
  // Breaks the connection in place of one in this many reads from the server.
  std::atomic<int> break_one_in = 0;
  // Breaks every open connection, and becomes false again.
  std::atomic<bool> break_now = false;
  std::atomic<int> breaks = 0;

 private:
  void Relay(const std::stop_token& stop);
  bool Forward(int from, int to, bool is_reply);

  const Address server_;
  std::string address_;
  const int listener_;
  std::mt19937_64 random_{1};
  std::jthread thread_;
};

}  // namespace sherwood
