#pragma once

#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "base/sleep.h"
#include "server/checkpoints/schedule.h"
#include "server/cluster/node.h"
#include "server/groups/groups.h"
#include "server/main/flags.h"
#include "server/main/sweeper.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"

namespace sherwood {

// A server's parts, put together. It knows nothing of the process, of sockets
// or of signals, so a simulation can run several. Call the methods in the order
// in which they stand.
class ShardServer {
 public:
  struct Disks {
    FileSystem& data;
    FileSystem& checkpoints;
  };

  // The flags must outlive it.
  ShardServer(const ServerFlags& flags, Disks disks);

  // Reads the data directory, and finds the cluster. While etcd is away it
  // waits, and is CANCELLED if `pause` gives up.
  absl::Status Recover(Pause pause);

  // Starts the background work, and returns what is to be served. The rows'
  // memory must have its limits by now.
  absl::StatusOr<std::vector<HostedService>> Start(RpcMetrics& metrics);

  // Fails the calls that wait, and leaves the cluster.
  void Interrupt();
  // Stops the background work, once no call is being handled. It hangs if
  // --checkpoint-dir does.
  void StopWork();

  Shard& shard() { return shard_; }
  Engine& engine() { return engine_; }
  Durability& durability() { return *durability_; }
  Groups& groups() { return groups_; }
  Checkpoints* checkpoints() { return checkpoints_.get(); }  // May be null.
  Node* node() { return node_.get(); }  // Null in a fixed cluster.

 private:
  absl::Status OpenNode(Pause pause);
  absl::Status OpenCheckpoints();
  absl::StatusOr<std::shared_ptr<BlobStore>> OpenStore();

  const ServerFlags& flags_;
  const Disks disks_;
  Shard shard_;
  Engine engine_;
  std::unique_ptr<Durability> durability_;
  std::unique_ptr<Etcd> etcd_;
  std::unique_ptr<Node> node_;
  std::unique_ptr<Checkpoints> checkpoints_;  // Null with no directory.
  std::jthread store_probe_;
  std::optional<Schedule> schedule_;
  std::optional<Sweeper> sweeper_;
  Groups groups_;
};

}  // namespace sherwood
