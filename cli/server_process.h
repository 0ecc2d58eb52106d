#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace sherwood {

// A child process that serves on an address. It does not outlive this object,
// nor the thread that started it.
class ServerProcess {
 public:
  // Runs a command, and waits for a line of its output that has `ready_text`.
  static absl::StatusOr<std::unique_ptr<ServerProcess>> Start(
      const std::vector<std::string>& command,
      const std::string& ready_text = "listening on ");

  ServerProcess(pid_t pid, int output) : pid_(pid), output_(output) {}
  ServerProcess(const ServerProcess&) = delete;
  ~ServerProcess();

  // Returns what followed `text` in the output before the process was ready, up
  // to the end of its line or its JSON string.
  std::string After(const std::string& text) const;
  // After(ready_text).
  const std::string& address() const { return address_; }
  pid_t pid() const { return pid_; }

  bool Running();

  // Returns the exit code or, as a shell does, 128 plus the fatal signal.
  int Stop(int signal);

 private:
  bool Reap(int options);

  const pid_t pid_;
  const int output_;
  std::string address_;
  std::string output_so_far_;
  int exit_code_ = -1;
};

// Returns the path of a program in the same folder as the one that is running.
std::string SiblingProgram(const std::string& name);

// One sherwood-server for each shard, on loopback.
struct LocalCluster {
  // Shard i gets first_port + i or, if that is 0, a free port. With `data_dir`,
  // each has a folder in it. Without, those on free ports keep no files.
  static absl::StatusOr<LocalCluster> Start(
      uint32_t shards, uint16_t first_port,
      const std::vector<std::string>& flags, const std::string& data_dir = "");

  // Returns the addresses in the form that Client::Connect takes.
  std::string addresses() const;

  // Starts a shard again at its address, once it has ended.
  absl::Status Restart(uint32_t shard,
                       const std::vector<std::string>& more_flags = {});

  std::vector<std::unique_ptr<ServerProcess>> servers;
  std::vector<std::vector<std::string>> commands;  // All but --listen.
};

}  // namespace sherwood
