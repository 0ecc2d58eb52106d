#pragma once

#include <memory>
#include <string>

#include "bench/store.h"
#include "cli/server_process.h"

namespace sherwood::bench {

inline constexpr uint32_t kNetworkDim = 16;

// Default gRPC settings, `repeated` fields, and the pointer baseline behind a
// mutex. Without gRPC's retries, a small call is faster.
std::unique_ptr<Store> ConnectToPlainGrpc(const std::string& address,
                                          bool retries = true);

// Moves the bytes of keys and rows over a socket, and does nothing with them.
std::unique_ptr<Store> ConnectToRawTcp(const std::string& address);

// One of those two servers, by its hidden command.
inline std::unique_ptr<ServerProcess> StartPeer(const std::string& command) {
  return Must(
      ServerProcess::Start({SiblingProgram("sherwood-bench"), command}));
}

// Debian's redis-server on loopback, once it has loaded any file. It writes
// nothing by itself.
struct RedisServer {
  uint16_t port;
  std::unique_ptr<ServerProcess> process;
};
RedisServer StartRedis(const std::vector<std::string>& flags);
void SaveRedis(uint16_t port);

// Pipelined MGET and MSET. Redis has no optimizer, so a push only stores.
std::unique_ptr<Store> ConnectToRedis(uint16_t port);

}  // namespace sherwood::bench
