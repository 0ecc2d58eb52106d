#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood {

// Which training server has each slot, by what the servers say of themselves.
// Unlike a client, a follower makes do with those that answer, and goes on when
// the cluster comes back in another shape.
class SourceMap {
 public:
  struct Greeting {
    const std::string& address;
    const v1::Server& server;
  };

  // If the servers are not of one cluster, Update fails. The map then keeps its
  // shape, and no shard has an address.
  absl::Status Update(std::span<const Greeting> greetings);

  uint32_t slots() const { return map_.owners_size(); }  // 0 until one answers.
  uint32_t ShardOf(uint32_t slot) const {
    return map_.owners(static_cast<int>(slot));
  }
  // The address of each shard, or "" for a shard that has not been found.
  const std::vector<std::string>& addresses() const { return addresses_; }

 private:
  absl::Status Adopt(std::span<const Greeting> greetings);

  uint64_t cluster_id_ = 0;  // 0 for a fixed cluster.
  v1::SlotMap map_;
  std::vector<std::string> addresses_;
};

}  // namespace sherwood
