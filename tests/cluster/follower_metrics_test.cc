// A follower's /ready and /metrics.

#include "tests/support/secure_cluster.h"
#include "tests/support/test_follower.h"

namespace sherwood {
namespace {

class FollowerMetricsTest : public testing::Test {
 protected:
  FollowerMetricsTest() {
    Must(AddOne(table_, Range(100)));
    Must(table_.Assign(Keys{100}, Floats{1e6}));  // Too large for float16.
  }

  void Follow(const std::string& source) {
    follower_ = std::make_unique<TestFollower>(
        source, 1,
        std::vector<std::string>{"--metrics-listen=127.0.0.1:0",
                                 "--dtype=float16"});
    url_ = MetricsAddress(follower_->server(0));
  }
  bool IsReady() const { return Curl(url_ + "/ready").output == "ready\n200"; }
  double Now(const std::string& sample) const {
    return Scrape(url_ + "/metrics").at("sherwood_" + sample);
  }

  const ScratchFiles files_;
  TestCluster source_{
      1, {"--checkpoint-dir=" + files_.Path("saves")}, files_.folder()};
  const Client trainer_ = source_.Connect();
  const Table table_ = Must(trainer_.CreateTable(Counter("t")));
  std::unique_ptr<TestFollower> follower_;
  std::string url_;
};

TEST_F(FollowerMetricsTest, ItIsReadyOnceLoadedAndLagsWhileItsSourceIsAway) {
  source_.server(0).Stop(SIGKILL);
  Follow("--follow=" + source_.addresses());
  WaitUntil([&] { return Now("follower_failing") == 1; });
  EXPECT_TRUE(Ends(Curl(url_ + "/ready"), 0, "503"));
  EXPECT_TRUE(Ends(Curl(url_ + "/ready"), 0, "yet to load"));
  EXPECT_TRUE(Ends(Curl(url_ + "/live"), 0, "200"));
  EXPECT_EQ(Now("ready"), 0);

  source_.Restart(0);
  WaitUntil([&] { return IsReady(); });
  EXPECT_EQ(Now("ready"), 1);
  EXPECT_EQ(Now(R"(follower_table_rows{table="t"})"), 101);
  EXPECT_GT(Now(R"(follower_table_bytes{table="t"})"), 101 * (8 + 2));
  EXPECT_GE(Now(R"(follower_table_clamped_rows_total{table="t"})"), 1);
  Rows(Must(follower_->Connect().OpenTable("t")), Range(7));
  EXPECT_EQ(Now(R"(rpc_keys_total{method="Pull"})"), 7);
  const double version = Now("follower_version");
  Must(AddOne(table_, Range(100)));
  WaitUntil([&] { return Now("follower_version") > version; });
  WaitUntil([&] { return Now("follower_failing") == 0; });

  source_.server(0).Stop(SIGKILL);
  WaitUntil([&] { return Now("follower_failing") == 1; });
  const double lag = Now("follower_lag_seconds");
  EXPECT_GT(Now("follower_lag_seconds"), lag);
  EXPECT_TRUE(IsReady());
}

TEST_F(FollowerMetricsTest, ItNamesTheCheckpointInService) {
  Follow("--follow-checkpoints=" + files_.Path("saves"));
  EXPECT_TRUE(Ends(Curl(url_ + "/ready"), 0, "503"));
  const auto before = static_cast<double>(std::time(nullptr));
  Must(trainer_.Save("first"));
  WaitUntil([&] { return IsReady(); });
  EXPECT_EQ(
      Now(R"(follower_info{source="checkpoints",checkpoint="first",pinned="false"})"),
      1);
  EXPECT_GE(Now("follower_version"), before);
  EXPECT_LE(Now("follower_version"), std::time(nullptr) + 1);
}

}  // namespace
}  // namespace sherwood
