// What the benchmarks ask of a follower.

#pragma once

#include <thread>

#include "bench/load.h"

namespace sherwood::bench {

inline ServerInfo InfoOf(const LocalCluster& one) {
  return Must(DescribeServers(one.addresses(), {.credentials = Credentials()}))
      .at(0);
}

// Waits until the follower has all that its source had when this was called.
inline void AwaitFresh(const LocalCluster& follower) {
  for (const auto start = SteadyClock::now();;) {
    const auto waited = SteadyClock::now() - start;
    const std::optional<FollowerInfo> info = InfoOf(follower).follower;
    if (info && info->ready && info->lag < waited) return;
    if (info && !info->trouble.empty()) Fail(info->trouble);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace sherwood::bench
