#pragma once

#include <deque>
#include <optional>

#include "server/main/shard_server.h"
#include "tests/simulation/disk.h"
#include "tests/simulation/network.h"

namespace sherwood::simulation {

// A machine with a disk, on which a real server runs, dies and runs again.
class Host {
 public:
  Host(std::string name, ServerFlags flags, FileSystem& checkpoints);

  // A server that then exits by itself is started again, as by a supervisor.
  void Start();
  // As SIGTERM does. It returns once the server has exited, or been killed.
  void Terminate();
  void Kill();
  void LosePower();
  void ReplaceDisk();

  bool is_running() const { return !lives_.empty() && !process().is_dead; }
  Process& process() const { return lives_.back()->process; }
  // Null unless it serves.
  Node* node() const;
  Disk& disk() { return disks_.back(); }

  Machine machine;
  int squeezes =
      0;  // While there are any, other programs have its free memory.

 private:
  struct Life {
    Process process;
    std::unique_ptr<ShardServer> server;
    std::unique_ptr<Listener> listener;
    RpcMetrics metrics;
    bool must_stop = false;
  };

  void Supervise(Life& life);
  absl::Status Serve(Life& life);
  void WatchMemory(RowMemory& memory) const;
  void End(bool silently);

  const ServerFlags flags_;
  FileSystem& checkpoints_;
  std::deque<Disk> disks_;
  std::vector<Life*> lives_;  // The dead cannot be destroyed.
};

}  // namespace sherwood::simulation
