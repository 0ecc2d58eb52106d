#include "cli/formats/converter.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "absl/strings/strip.h"
#include "base/status.h"

namespace sherwood::formats {
namespace {

// Python would look for modules in the current folder first.
constexpr char kConverterProgram[] =
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from sherwood._formats import main; main()";

// Between fork and exec only async-signal-safe calls are allowed.
[[noreturn]] void BecomeConverter(char* const* arguments, int socket) {
  setpgid(0, 0);  // Ctrl-C goes to the parent alone.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // What a library prints must not get into the command's JSON.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  if (dup2(socket, STDIN_FILENO) >= 0) execvp(arguments[0], arguments);
  _exit(1);
}

absl::Status ConverterHasEnded() {
  return absl::FailedPreconditionError(
      "the converter, which runs in Python, has ended before its work was "
      "done");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Converter>> Converter::Start(
    Format format, const std::vector<std::string>& arguments) {
  const char* python = std::getenv("SHERWOOD_PYTHON");
  if (python == nullptr || *python == '\0') {
    return Invalid(ToString(format),
                   " files need the sherwood command of the Python package: "
                   "pip install 'sherwood[",
                   ToString(format), "]'");
  }
  std::vector<const char*> command = {python, "-c", kConverterProgram,
                                      ToString(format)};
  for (const std::string& word : arguments) command.push_back(word.c_str());
  command.push_back(nullptr);

  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot make a socket: ", std::strerror(errno)));
  }
  const pid_t pid = fork();
  if (pid == 0) BecomeConverter(const_cast<char**>(command.data()), ends[1]);
  close(ends[1]);
  if (pid < 0) {
    close(ends[0]);
    return absl::ResourceExhaustedError("cannot start another process");
  }
  auto converter = std::make_unique<Converter>(pid, fdopen(ends[0], "r"));
  const absl::Status ready = converter->Expect("ready").status();
  if (ready == ConverterHasEnded()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot run the Python package in ", python, " (SHERWOOD_PYTHON)"));
  }
  RETURN_IF_ERROR(ready);
  return converter;
}

Converter::~Converter() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  std::fclose(socket_);
}

absl::Status Converter::Send(absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent =
        send(fileno(socket_), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) return Expect("").status();  // Only an error can follow.
    bytes.remove_prefix(sent);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Converter::Expect(absl::string_view word) {
  std::string line;
  for (int c = 0; (c = std::getc(socket_)) != '\n';) {
    if (c == EOF) return ConverterHasEnded();
    line += static_cast<char>(c);
  }
  absl::string_view rest = line;
  if (absl::ConsumePrefix(&rest, absl::StrCat(word, " ")))
    return std::string(rest);
  if (absl::ConsumePrefix(&rest, "error INVALID_ARGUMENT "))
    return Invalid(rest);
  absl::ConsumePrefix(&rest, "error FAILED_PRECONDITION ");
  return absl::FailedPreconditionError(rest);
}

absl::Status Converter::Receive(std::span<std::byte> bytes) {
  return bytes.empty() ||
                 std::fread(bytes.data(), bytes.size(), 1, socket_) == 1
             ? absl::OkStatus()
             : ConverterHasEnded();
}

}  // namespace sherwood::formats
