#pragma once

#include <deque>
#include <optional>

#include "server/main/follower_server.h"
#include "server/main/shard_server.h"
#include "tests/simulation/disk.h"
#include "tests/simulation/network.h"

namespace sherwood::simulation {

// A machine with a disk, on which a real server runs, dies and runs again.
// The flags say whether that is a follower.
class Host {
 public:
  // The server feeds its followers as if its --request-memory were
  // `feed_request_bytes`, which may be less than real flags allow.
  Host(std::string name, ServerFlags flags, FileSystem& checkpoints,
       size_t feed_request_bytes = 0);

  // A server that then exits by itself is started again, as by a supervisor.
  void Start();
  // As SIGTERM does. It returns once the server has exited, or been killed.
  void Terminate();
  void Kill();
  void LosePower();
  void ReplaceDisk();

  bool is_running() const { return !lives_.empty() && !process().is_dead; }
  Process& process() const { return lives_.back()->process; }
  // Null unless it serves. It is not for a follower.
  Node* node() const;
  Shard& shard() const { return lives_.back()->server->shard(); }
  Disk& disk() { return disks_.back(); }

  Machine machine;
  int squeezes =
      0;  // While there are any, other programs have its free memory.

 private:
  struct Life {
    Process process;
    std::unique_ptr<ShardServer> server;
    std::unique_ptr<FollowerServer> follower;
    std::unique_ptr<Listener> listener;
    RpcMetrics metrics;
    bool must_stop = false;
  };

  void Supervise(Life& life);
  absl::Status Serve(Life& life);
  absl::Status Follow(Life& life);
  void WatchMemory(RowMemory& memory) const;
  void End(bool silently);

  const ServerFlags flags_;
  FileSystem& checkpoints_;
  const MemoryPlan feed_memory_;
  std::deque<Disk> disks_;
  std::vector<Life*> lives_;  // The dead cannot be destroyed.
};

}  // namespace sherwood::simulation
