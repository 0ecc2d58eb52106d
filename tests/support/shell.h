#pragma once

#include <sys/wait.h>

#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>

#include "tests/support/test_cluster.h"

namespace sherwood {

struct Ran {
  int exit_code;
  std::string output;  // With standard error.
};

// Runs a command with the programs of this build on its PATH.
inline Ran Shell(const std::string& command) {
  FILE* pipe = popen(("export PATH=\"" + SiblingProgram("") +
                      ":$PATH\"; timeout 60 env " + command + " 2>&1")
                         .c_str(),
                     "r");
  std::string output;
  for (int c; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  const int status = pclose(pipe);
  return {WEXITSTATUS(status), output};
}

inline testing::AssertionResult Ends(const Ran& ran, int exit_code,
                                     const std::string& text) {
  if (ran.exit_code == exit_code && ran.output.find(text) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "exit code " << ran.exit_code << ":\n"
                                     << ran.output;
}

// The sherwood command, with two servers to talk to.
class CommandTest : public testing::Test {
 protected:
  Ran Run(const std::string& arguments) {
    return Shell("SHERWOOD_SERVERS=" + cluster_.addresses() + " sherwood " +
                 arguments);
  }
  nlohmann::json Json(const std::string& arguments) {
    return nlohmann::json::parse(Run(arguments + " --json").output);
  }

  TestCluster cluster_{2};
};

}  // namespace sherwood
