#include "cli/server_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace sherwood {
namespace {

constexpr int kCannotRunExitCode = 127;

// Between fork and exec only async-signal-safe calls are allowed.
[[noreturn]] void BecomeChild(char* const* arguments, int output,
                              pid_t parent) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  setpgid(0, 0);  // Ctrl-C goes to the parent, which stops its children.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == parent && dup2(output, STDOUT_FILENO) >= 0)
    execvp(arguments[0], arguments);
  _exit(kCannotRunExitCode);
}

// Returns false at the end of the output. It has no deadline, since recovery
// takes as long as the tables are large.
bool ReadLine(int input, std::string& line) {
  line.clear();
  char c = 0;
  while (read(input, &c, 1) == 1) {
    if (c == '\n') return true;
    line += c;
  }
  return false;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ServerProcess>> ServerProcess::Start(
    const std::vector<std::string>& command, const std::string& ready_text) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command)
    arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot make a pipe: ", std::strerror(errno)));
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) BecomeChild(arguments.data(), ends[1], parent);
  close(ends[1]);
  if (pid < 0) {
    close(ends[0]);
    return absl::ResourceExhaustedError("cannot start another process");
  }

  auto process = std::make_unique<ServerProcess>(pid, ends[0]);
  for (std::string line; ReadLine(ends[0], line);) {
    process->output_so_far_ += line + "\n";
    if (line.find(ready_text) == std::string::npos) continue;
    process->address_ = process->After(ready_text);
    return process;
  }
  const int code = process->Stop(SIGKILL);
  if (code == kCannotRunExitCode)
    return absl::FailedPreconditionError(
        absl::StrCat("cannot run ", command[0]));
  return absl::FailedPreconditionError(
      absl::StrCat(command[0], " did not start (exit code ", code, ")"));
}

ServerProcess::~ServerProcess() {
  Stop(SIGTERM);
  close(output_);
}

std::string ServerProcess::After(const std::string& text) const {
  const size_t at = output_so_far_.find(text);
  if (at == std::string::npos) return "";
  const std::string rest = output_so_far_.substr(at + text.size());
  return rest.substr(0, rest.find_first_of("\"\n"));
}

bool ServerProcess::Running() { return exit_code_ < 0 && !Reap(WNOHANG); }

int ServerProcess::Stop(int signal) {
  if (!Running()) return exit_code_;
  kill(pid_, signal);
  while (exit_code_ < 0 && (Reap(WUNTRACED) || errno == EINTR)) {
  }
  return exit_code_;
}

// Returns whether the process had ended or, with WUNTRACED, was frozen. It
// thaws a frozen one.
bool ServerProcess::Reap(int options) {
  int status = 0;
  if (waitpid(pid_, &status, options) != pid_) return false;
  // Only a frozen process gets SIGCONT. In one that is exiting, it could cancel
  // the SIGSTOP by which LeakSanitizer attaches, and so hang it for ever.
  if (WIFSTOPPED(status)) {
    kill(pid_, SIGCONT);
  } else {
    exit_code_ =
        WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return true;
}

std::string SiblingProgram(const std::string& name) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored)
      .replace_filename(name);
}

absl::StatusOr<LocalCluster> LocalCluster::Start(
    uint32_t shards, uint16_t first_port, const std::vector<std::string>& flags,
    const std::string& data_dir) {
  LocalCluster cluster;
  for (uint32_t shard = 0; shard < shards; ++shard) {
    std::vector<std::string> command = {SiblingProgram("sherwood-server"),
                                        absl::StrCat("--shard=", shard),
                                        absl::StrCat("--shards=", shards)};
    command.insert(command.end(), flags.begin(), flags.end());
    if (!data_dir.empty()) {
      command.push_back(
          absl::StrCat("--data-dir=", data_dir, "/shard-", shard));
    } else if (first_port == 0) {
      // A restart has a fixed port, and would otherwise keep files.
      command.emplace_back("--in-memory");
    }
    cluster.commands.push_back(command);
    command.push_back(absl::StrCat("--listen=127.0.0.1:",
                                   first_port == 0 ? 0 : first_port + shard));
    ASSIGN_OR_RETURN(cluster.servers.emplace_back(),
                     ServerProcess::Start(command));
  }
  return cluster;
}

absl::Status LocalCluster::Restart(uint32_t shard,
                                   const std::vector<std::string>& more_flags) {
  std::vector<std::string> command = commands[shard];
  command.insert(command.end(), more_flags.begin(), more_flags.end());
  command.push_back("--listen=" + servers[shard]->address());
  ASSIGN_OR_RETURN(servers[shard], ServerProcess::Start(command));
  return absl::OkStatus();
}

std::string LocalCluster::addresses() const {
  return absl::StrJoin(servers, ",", [](std::string* out, const auto& server) {
    *out += server->address();
  });
}

}  // namespace sherwood
