#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"

namespace sherwood {

// What sherwood-credentials makes, in a folder that goes with this object.
class TestCredentials {
 public:
  TestCredentials() { Issue(); }

  void Issue(const std::string& hosts = "") const {
    const Ran ran =
        Shell("sherwood-credentials " + files.folder() + " " + hosts);
    if (ran.exit_code != 0) throw std::runtime_error(ran.output);
  }

  std::vector<std::string> ServerFlags(bool tokens, bool client_certs) const {
    std::vector<std::string> flags = {
        "--tls-cert=" + files.Path("server/cert.pem"),
        "--tls-key=" + files.Path("server/key.pem")};
    if (client_certs)
      flags.push_back("--client-ca=" + files.Path("server/ca.pem"));
    if (tokens) {
      flags.push_back("--write-tokens=" + files.Path("server/write-tokens"));
      flags.push_back("--read-tokens=" + files.Path("server/read-tokens"));
    }
    return flags;
  }

  // For "writer" or "reader".
  Credentials Of(const std::string& role) const {
    return {.tls_ca = files.Path(role + "/ca.pem"),
            .client_cert = files.Path(role + "/cert.pem"),
            .client_key = files.Path(role + "/key.pem"),
            .token_file = files.Path(role + "/token")};
  }

  std::string Token(const std::string& role) const {
    return files.Read(role + "/token").substr(0, 64);
  }

  const ScratchFiles files;
};

// For a server with --metrics-listen.
inline std::string MetricsAddress(const ServerProcess& server) {
  return server.After("metrics on ");
}

// The body, and then the status code.
inline Ran Curl(const std::string& arguments) {
  return Shell("curl -sS --noproxy '*' -w '%{http_code}' " + arguments);
}

// By name and labels, as they are written.
using Scraped = std::map<std::string, double>;
inline Scraped Scrape(const std::string& arguments) {
  Scraped samples;
  const std::vector<std::string> lines =
      absl::StrSplit(Curl(arguments).output, '\n');
  for (const std::string& line : lines) {
    const size_t space = line.rfind(' ');
    if (!line.starts_with('#') && space != std::string::npos)
      samples[line.substr(0, space)] = std::stod(line.substr(space));
  }
  return samples;
}

// A server whose standard error is kept.
class LoggedServer {
 public:
  explicit LoggedServer(const std::vector<std::string>& flags,
                        const std::string& variables = "") {
    std::vector<std::string> command = {"sh",
                                        "-c",
                                        variables + R"( exec "$@" 2>"$0")",
                                        files_.Path("log"),
                                        SiblingProgram("sherwood-server"),
                                        "--listen=127.0.0.1:0",
                                        "--log-level=debug"};
    command.insert(command.end(), flags.begin(), flags.end());
    process_ = Must(ServerProcess::Start(command));
  }
  ~LoggedServer() { EXPECT_EQ(process_->Stop(SIGTERM), 0) << log(); }

  const ServerProcess& process() const { return *process_; }
  const std::string& address() const { return process_->address(); }
  std::string log() const { return files_.Read("log"); }

  void AwaitLog(const std::string& text) const {
    WaitUntil([&] { return log().find(text) != std::string::npos; });
  }

 private:
  const ScratchFiles files_;
  std::unique_ptr<ServerProcess> process_;
};

}  // namespace sherwood
