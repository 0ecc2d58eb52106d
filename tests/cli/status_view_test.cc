#include "cli/status_view.h"

#include <gtest/gtest.h>

#include <vector>

namespace sherwood::cli {
namespace {

ServerInfo Seen(uint32_t shard, uint32_t uptime_s, uint64_t rows,
                uint64_t pulled, uint64_t written) {
  return {.address = "s" + std::to_string(shard),
          .shard = shard,
          .uptime_s = uptime_s,
          .rows = rows,
          .resident_bytes = 1 << 20,
          .time = std::chrono::system_clock::from_time_t(uptime_s),
          .pulled_keys = pulled,
          .written_keys = written};
}

TEST(LiveView, HasRatesAndEachServerAgainstTheMean) {
  const std::vector before = {Seen(0, 10, 0, 1000, 0), Seen(1, 50, 0, 0, 500)};
  std::vector now = {Seen(0, 12, 110, 5000, 2000), Seen(1, 54, 90, 4000, 500)};
  now[1].errors = 1;
  const StatusView view = LiveViewOf(now, before);
  EXPECT_EQ(view.text,
            "SERVER  SHARD  PULLED/S  WRITTEN/S  ERRORS/S  LOAD  ROWS  SHARE  "
            "RESIDENT  STATE\n"
            "s0          0     2,000      1,000         0  150%   110   110%   "
            "1.0 MiB  up\n"
            "s1          1     1,000          0         1   50%    90    90%   "
            "1.0 MiB  up\n"
            "all               3,000      1,000         1         200          "
            "2.0 MiB\n");
  EXPECT_EQ(view.json[1]["errors_per_s"], 0.25);
  EXPECT_EQ(view.json[0]["load"], 1.5);
}

TEST(LiveView, HasNoRatesAtFirstNorAcrossARestartOrAnOutage) {
  const ServerInfo down = {"s0", absl::DeadlineExceededError("s0: timed out")};
  const std::vector now = {Seen(0, 5, 1, 100, 100)};
  for (const auto& before : std::vector<std::vector<ServerInfo>>{
           {}, {Seen(0, 9, 1, 0, 0)}, {Seen(0, 2, 1, 900, 0)}, {down}})
    EXPECT_TRUE(
        LiveViewOf(now, before).json[0].at("pulled_keys_per_s").is_null());
  EXPECT_TRUE(LiveViewOf({&down, 1}, now).text.ends_with("\ns0: timed out\n"));
}

TEST(LiveView, FollowsEachServerWhenOthersJoinOrLeave) {
  const std::vector before = {Seen(0, 10, 0, 0, 0), Seen(1, 10, 0, 100, 0)};
  const std::vector now = {Seen(1, 12, 0, 300, 0), Seen(2, 12, 0, 900, 0),
                           Seen(3, 12, 0, 900, 0)};
  const StatusView view = LiveViewOf(now, before);
  EXPECT_EQ(view.json[0]["pulled_keys_per_s"], 100);
  EXPECT_TRUE(view.json[1].at("pulled_keys_per_s").is_null());
  EXPECT_TRUE(view.json[2].at("pulled_keys_per_s").is_null());
}

}  // namespace
}  // namespace sherwood::cli
