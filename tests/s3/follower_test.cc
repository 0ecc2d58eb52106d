// A real follower of checkpoints on S3.

#include <atomic>

#include "tests/s3/s3_support.h"
#include "tests/support/shell.h"
#include "tests/support/test_follower.h"

namespace sherwood::s3 {
namespace {

using S3Follower = SeaweedTest;

TEST_F(S3Follower, ItOnlyReadsLooksCheaplyRollsBackAndStopsWhileS3Hangs) {
  const TestCluster cluster(2, {"--checkpoint-dir=" + url_});
  const Client trainer = cluster.Connect();
  const Table table = Must(trainer.CreateTable(Counter("t", 4)));
  Must(AddOne(table, Range(2000)));
  Must(trainer.Save("base"));
  const auto base = WeightsOf(table);

  std::atomic<bool> hangs = false, has_hung = false;
  HttpProxy proxy(server_address(), [&](HttpProxy::Exchange& exchange) {
    EXPECT_TRUE(exchange.Is("GET")) << exchange.head;
    if (!hangs) return exchange.Forward();
    has_hung = true;
    return exchange.Stall();
  });
  Set("AWS_ENDPOINT_URL", "http://" + proxy.address());
  const TestFollower follower("--follow-checkpoints=" + url_);
  Set("AWS_ENDPOINT_URL", endpoint_);
  const Client client = follower.Connect();
  const auto served_once_it_has = [&](const std::string& name) {
    WaitUntil([&] {
      const auto standing =
          Must(DescribeServers(follower.addresses()))[0].follower;
      return standing && standing->checkpoint == name;
    });
    return WeightsOf(Must(client.OpenTable("t")));
  };
  EXPECT_TRUE(served_once_it_has("base") == base);

  const int reads_of_base = proxy.Count("GET", "/base/");
  Must(table.Erase(Range(10)));
  Must(AddOne(table, Range(20, 1990)));
  Must(trainer.Save("next", {.incremental = true}));
  EXPECT_TRUE(served_once_it_has("next") == WeightsOf(table));
  EXPECT_EQ(proxy.Count("GET", "/base/"), reads_of_base);

  const int requests = proxy.Count("GET");
  const int looks = proxy.Count("GET", "pinned");
  WaitUntil([&] { return proxy.Count("GET", "pinned") > looks; });
  EXPECT_EQ(proxy.Count("GET"), requests + 2);

  EXPECT_TRUE(Ends(Shell("sherwood rollback " + url_), 0, "Pinned 'base'"));
  EXPECT_TRUE(served_once_it_has("base") == base);
  EXPECT_TRUE(Ends(Shell("sherwood pin " + url_ + "/next"), 0, "Pinned"));
  EXPECT_FAILS(trainer.admin().DeleteCheckpoint("next"), kFailedPrecondition,
               "is pinned");
  EXPECT_TRUE(Ends(Shell("sherwood unpin " + url_), 0, "Unpinned"));
  Must(trainer.admin().DeleteCheckpoint("next"));

  hangs = true;
  WaitUntil([&] { return has_hung.load(); });
  EXPECT_EQ(Rows(Must(client.OpenTable("t")), {100}), Floats(4, 1));
  const int before_stop = proxy.Count("GET");
  EXPECT_EQ(follower.server(0).Stop(SIGTERM), 0);
  EXPECT_LE(proxy.Count("GET"), before_stop + 1);
}

}  // namespace
}  // namespace sherwood::s3
