// How the launcher stops the processes that it has started.

#include "tests/support/test_cluster.h"

namespace sherwood {
namespace {

// It ends soon after a SIGTERM, with 1 if it has had a SIGCONT.
std::unique_ptr<ServerProcess> StartSignalWitness() {
  const std::string script =
      "trap 'code=1' CONT; trap 'ended=yes' TERM; code=0; ended=no; echo ready;"
      "until [ $ended = yes ]; do sleep 0.01; done; sleep 0.1; exit $code";
  return Must(ServerProcess::Start({"sh", "-c", script}, "ready"));
}

TEST(Launcher, ThawsAProcessToStopItOnlyIfItIsFrozen) {
  EXPECT_EQ(StartSignalWitness()->Stop(SIGTERM), 0);
  const auto frozen = StartSignalWitness();
  Freeze(*frozen);
  EXPECT_EQ(frozen->Stop(SIGTERM), 1);
}

}  // namespace
}  // namespace sherwood
