#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bench/store.h"
#include "cli/server_process.h"

namespace sherwood::bench {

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
