#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "transport/identity.h"

namespace sherwood {

struct ClusterOptions {
  bool elastic() const { return !etcd.empty(); }

  std::vector<std::string> etcd;  // Each is HOST:PORT.
  internal::IdentityFiles to_etcd;
  internal::IdentityFiles to_peers;
  std::string name;
  std::string advertise;  // If empty, where the server listens.
  std::string zone;       // Empty for no zone.
  uint32_t replicas = 2;
  size_t move_bytes_per_second = 64 << 20;
};

}  // namespace sherwood
