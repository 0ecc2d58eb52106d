#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "cli/command_support.h"
#include "cli/commands.h"
#include "cli/server_process.h"
#include "os/machine.h"
#include "os/stop_signals.h"
#include "program/default_data_dir.h"

namespace sherwood::cli {
namespace {

// By default the servers share what one would take.
size_t MemoryLimitOfEach(const Arguments& arguments) {
  if (arguments.memory_limit_bytes > 0) return arguments.memory_limit_bytes;
  return std::max(DefaultMemoryLimit() / arguments.shards, kLeastMemoryLimit);
}

bool KeepsRows(const Arguments& arguments) {
  return !arguments.in_memory &&
         (!arguments.data_dir.empty() || arguments.port != 0);
}

absl::Status CheckFlags(const Arguments& arguments) {
  if (arguments.in_memory && !arguments.data_dir.empty())
    return Invalid(
        "--in-memory and --data-dir exclude each other, whether they come from "
        "flags, variables or a config file");
  const bool has_durability = !arguments.durability.empty();
  if (KeepsRows(arguments) ||
      (!has_durability && arguments.disk_limit_bytes == SIZE_MAX))
    return absl::OkStatus();
  return Invalid(has_durability ? "--durability" : "--disk-limit",
                 arguments.in_memory ? " and --in-memory exclude each other"
                                     : " needs --data-dir");
}

std::string WhereTablesAre(const Arguments& arguments) {
  if (!KeepsRows(arguments)) return "in memory only";
  if (!arguments.data_dir.empty()) return "kept in " + arguments.data_dir;
  std::string folders = "kept in ./" + DefaultDataDir(arguments.port);
  if (arguments.shards > 1)
    absl::StrAppend(&folders, arguments.shards > 2 ? " to ./" : " and ./",
                    DefaultDataDir(arguments.port + arguments.shards - 1));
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

absl::Status Up(const Arguments& arguments) {
  RETURN_IF_ERROR(CheckFlags(arguments));
  const StopSignals stop({SIGINT, SIGTERM, SIGHUP, SIGCHLD});
  unsetenv("SHERWOOD_CONFIG");  // It is ours, not the servers'.
  std::vector<std::string> flags = {absl::StrCat("--slots=", arguments.slots)};
  // It is given either way, since the servers see SHERWOOD_IN_MEMORY too.
  flags.emplace_back(KeepsRows(arguments) ? "--in-memory=false"
                                          : "--in-memory");
  if (arguments.checkpoint_dir_on_demand)
    flags.emplace_back("--checkpoint-dir-on-demand");
  if (arguments.checkpoint_seconds > 0) {
    flags.push_back(
        absl::StrCat("--checkpoint-seconds=", arguments.checkpoint_seconds));
    flags.push_back(
        absl::StrCat("--keep-checkpoints=", arguments.keep_checkpoints));
  }
  if (!arguments.durability.empty())
    flags.push_back("--durability=" + arguments.durability);
  if (arguments.disk_limit_bytes != SIZE_MAX)
    flags.push_back(absl::StrCat("--disk-limit=", arguments.disk_limit_bytes));
  std::string checkpoint_dir = arguments.checkpoint_dir;
  if (arguments.temporary_checkpoints) {
    ASSIGN_OR_RETURN(checkpoint_dir, MakeTemporaryFolder());
  }
  const absl::Cleanup remove_temporary = [&] {
    std::error_code ignored;
    if (arguments.temporary_checkpoints)
      std::filesystem::remove_all(checkpoint_dir, ignored);
  };
  if (!checkpoint_dir.empty())
    flags.push_back("--checkpoint-dir=" + checkpoint_dir);
  flags.push_back(
      absl::StrCat("--memory-limit=", MemoryLimitOfEach(arguments)));
  ASSIGN_OR_RETURN(const LocalCluster cluster,
                   LocalCluster::Start(arguments.shards, arguments.port, flags,
                                       arguments.data_dir));
  Print(arguments, {{"servers", cluster.addresses()}},
        "export SHERWOOD_SERVERS=" + cluster.addresses() + "\n");
  if (arguments.until_input_ends) {
    std::thread(StopWhenInputEnds).detach();
  } else {
    std::cerr << "The cluster is up, with its tables "
              << WhereTablesAre(arguments) << ". Ctrl-C stops it.\n";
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
