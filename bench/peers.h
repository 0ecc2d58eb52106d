#pragma once

#include <memory>
#include <string>

#include "bench/store.h"
#include "cli/server_process.h"

namespace sherwood::bench {

inline constexpr uint32_t kNetworkDim = 16;

// Default gRPC settings, `repeated` fields, and the pointer baseline behind a
// mutex. It serves on a free port until it is killed.
void ServePlainGrpc();
std::unique_ptr<Store> ConnectToPlainGrpc(const std::string& address);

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
