#include "s3/credential_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "base/clock.h"
#include "base/status.h"
#include "os/descriptor.h"

namespace sherwood::s3 {
namespace {

constexpr size_t kMaxOutputBytes = 1 << 20;
constexpr int kProcessPollMs = 10;

void CloseAllButStandardStreams(posix_spawn_file_actions_t& files) {
#if __GLIBC_PREREQ(2, 34)
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
#else
  std::error_code ignored;
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    if (const int open = std::stoi(entry.path().filename());
        open > STDERR_FILENO)
      posix_spawn_file_actions_addclose(&files, open);
  }
#endif
}

// The shell leads a process group, so that all that it starts can be ended.
absl::StatusOr<pid_t> StartShell(const std::string& command,
                                 const Descriptor& output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output.get(), STDOUT_FILENO);
  for (const int unused : {STDIN_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&files, unused, "/dev/null", O_RDWR, 0);
  CloseAllButStandardStreams(files);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP |
                                            POSIX_SPAWN_SETSIGMASK |
                                            POSIX_SPAWN_SETSIGDEF);
  const char* arguments[] = {"sh", "-c", command.c_str(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/bin/sh", &files, &attributes,
                                const_cast<char**>(arguments), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return Invalid("could not start: ", strerror(error));
  return pid;
}

}  // namespace

absl::StatusOr<std::string> OutputOf(const std::string& command,
                                     Timeouts::Time limit,
                                     const std::stop_token& stop) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return Invalid("could not start: ", strerror(errno));
  const Descriptor input(ends[0]);
  ASSIGN_OR_RETURN(const pid_t pid, StartShell(command, Descriptor(ends[1])));
  const auto deadline = SteadyClock::now() + limit;
  std::string output;
  pollfd readable = {input.get(), POLLIN};
  int status = -1;
  // The pipe may close before the shell ends, or be kept open after it.
  for (bool has_ended = false;;) {
    if (poll(&readable, 1, has_ended ? 0 : kProcessPollMs) > 0) {
      char bytes[4096];
      const ssize_t size = read(input.get(), bytes, sizeof(bytes));
      if (size > 0) output.append(bytes, size);
      if (size == 0) readable.fd = -1;
    } else if (has_ended) {
      break;
    } else {
      has_ended = waitpid(pid, &status, WNOHANG) != 0;
    }
    const bool is_late = SteadyClock::now() > deadline;
    if (is_late || stop.stop_requested() || output.size() > kMaxOutputBytes) {
      kill(-pid, SIGKILL);
      if (!has_ended) waitpid(pid, nullptr, 0);
      if (stop.stop_requested()) return absl::CancelledError("was interrupted");
      return is_late
                 ? Invalid("did not finish in ",
                           std::chrono::duration<double>(limit).count(), " s")
                 : Invalid("printed more than 1 MiB");
    }
  }
  if (status == 0) return output;
  return Invalid(WIFEXITED(status)
                     ? absl::StrCat("exited with status ", WEXITSTATUS(status))
                     : "was killed",
                 ": run it by hand to see why");
}

}  // namespace sherwood::s3
