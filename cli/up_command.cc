#include "cli/up_command.h"

#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "cli/command_support.h"
#include "cli/server_process.h"
#include "os/machine.h"
#include "os/stop_signals.h"
#include "program/default_data_dir.h"

namespace sherwood::cli {
namespace {

// By default the servers share what a single server would take.
size_t MemoryLimitOfEach(const UpOptions& options) {
  if (options.memory_limit_bytes > 0) return options.memory_limit_bytes;
  return std::max(DefaultMemoryLimit() / options.shards, kLeastMemoryLimit);
}

bool KeepsRows(const UpOptions& options) {
  return !options.in_memory && (!options.data_dir.empty() || options.port != 0);
}

absl::Status CheckFlags(const UpOptions& options) {
  if (options.in_memory && !options.data_dir.empty())
    return Invalid(
        "--in-memory and --data-dir exclude each other, whether they come from "
        "flags, variables or a config file");
  const bool has_durability = !options.durability.empty();
  if (KeepsRows(options) ||
      (!has_durability && options.disk_limit_bytes == SIZE_MAX))
    return absl::OkStatus();
  return Invalid(has_durability ? "--durability" : "--disk-limit",
                 options.in_memory ? " and --in-memory exclude each other"
                                   : " needs --data-dir");
}

std::vector<std::string> ServerFlags(const UpOptions& options,
                                     const std::string& checkpoint_dir) {
  std::vector<std::string> flags = {absl::StrCat("--slots=", options.slots)};
  // This flag is always given, since the servers see SHERWOOD_IN_MEMORY too.
  flags.emplace_back(KeepsRows(options) ? "--in-memory=false" : "--in-memory");
  if (options.checkpoint_dir_on_demand)
    flags.emplace_back("--checkpoint-dir-on-demand");
  if (options.checkpoint_seconds > 0) {
    flags.push_back(
        absl::StrCat("--checkpoint-seconds=", options.checkpoint_seconds));
    flags.push_back(
        absl::StrCat("--keep-checkpoints=", options.keep_checkpoints));
  }
  if (!options.durability.empty())
    flags.push_back("--durability=" + options.durability);
  if (options.disk_limit_bytes != SIZE_MAX)
    flags.push_back(absl::StrCat("--disk-limit=", options.disk_limit_bytes));
  if (!checkpoint_dir.empty())
    flags.push_back("--checkpoint-dir=" + checkpoint_dir);
  flags.push_back(absl::StrCat("--memory-limit=", MemoryLimitOfEach(options)));
  return flags;
}

std::string WhereTablesAre(const UpOptions& options) {
  if (!KeepsRows(options)) return "in memory only";
  if (!options.data_dir.empty()) return "kept in " + options.data_dir;
  std::string folders = "kept in ./" + DefaultDataDir(options.port);
  if (options.shards > 1)
    absl::StrAppend(&folders, options.shards > 2 ? " to ./" : " and ./",
                    DefaultDataDir(options.port + options.shards - 1));
  return folders;
}

void StopWhenInputEnds() {
  char ignored[256];
  while (read(STDIN_FILENO, ignored, sizeof(ignored)) > 0) {
  }
  kill(getpid(), SIGTERM);
}

absl::StatusOr<std::string> MakeTemporaryFolder() {
  std::error_code error;
  std::string path =
      std::filesystem::temp_directory_path(error) / "sherwood-XXXXXX";
  if (!error && mkdtemp(path.data()) != nullptr) return path;
  return absl::FailedPreconditionError(
      absl::StrCat("cannot make a temporary folder; check TMPDIR: ",
                   error ? error.message() : std::strerror(errno)));
}

}  // namespace

absl::Status Up(const Arguments& arguments, const UpOptions& options) {
  RETURN_IF_ERROR(CheckFlags(options));
  const StopSignals stop({SIGINT, SIGTERM, SIGHUP, SIGCHLD});
  unsetenv("SHERWOOD_CONFIG");  // The servers must not read our config file.

  std::string checkpoint_dir = options.checkpoint_dir;
  if (options.temporary_checkpoints) {
    ASSIGN_OR_RETURN(checkpoint_dir, MakeTemporaryFolder());
  }
  const absl::Cleanup remove_temporary = [&] {
    std::error_code ignored;
    if (options.temporary_checkpoints)
      std::filesystem::remove_all(checkpoint_dir, ignored);
  };

  ASSIGN_OR_RETURN(const LocalCluster cluster,
                   LocalCluster::Start(options.shards, options.port,
                                       ServerFlags(options, checkpoint_dir),
                                       options.data_dir));
  Print(arguments, {{"servers", cluster.addresses()}},
        "export SHERWOOD_SERVERS=" + cluster.addresses() + "\n");
  if (options.until_input_ends) {
    std::thread(StopWhenInputEnds).detach();
  } else {
    std::cerr << "The cluster is up, with its tables "
              << WhereTablesAre(options) << ". Ctrl-C stops it.\n";
  }
  if (!arguments.credentials.tls_ca.empty() &&
      !std::getenv("SHERWOOD_TLS_CERT"))
    std::cerr << "It has no TLS, so unset SHERWOOD_TLS_CA and the other "
                 "credentials to reach it.\n";
  // The rest go on when one ends, since stopping them may lose their rows.
  std::vector<ServerProcess*> running;
  running.reserve(cluster.servers.size());
  for (const auto& server : cluster.servers) running.push_back(server.get());
  while (!running.empty() && stop.Wait() == SIGCHLD) {
    std::erase_if(running, [](ServerProcess* server) {
      if (server->Running()) return false;
      std::cerr << "The server on " << server->address()
                << " ended with exit code " << server->Stop(SIGTERM) << ".\n";
      return true;
    });
  }
  return running.empty() ? absl::InternalError("every server has ended")
                         : absl::OkStatus();
}

}  // namespace sherwood::cli
