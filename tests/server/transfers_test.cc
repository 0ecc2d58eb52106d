#include "server/rpc/transfers.h"

#include <gtest/gtest.h>

#include <deque>

namespace sherwood {
namespace {

// Each transfer is a request that wants all the memory.
class TransfersTest : public testing::Test {
 protected:
  struct Request {
    Budget::Grant grant;
    bool cancelled = false;
  };

  Request& Begin(const std::string& client) {
    Request& request = requests_.emplace_back();
    const Budget::Grant now = transfers_.Begin(
        &request,
        {Transfers::kRequest, 100, client, [&] { request.cancelled = true; }},
        [&](Budget::Grant grant) { request.grant = std::move(grant); });
    if (now) request.grant = now;
    return request;
  }

  void End(Request& request) {
    transfers_.End(&request);
    request.grant = nullptr;
  }

  void WatchAfter(std::chrono::milliseconds time) {
    transfers_.Watch(SteadyClock::now() + time);
  }

  Transfers transfers_{100};
  std::deque<Request> requests_;
};

TEST_F(TransfersTest, WaitTheirTurnInOrder) {
  Request &first = Begin("a"), &second = Begin("b"), &third = Begin("a");
  WatchAfter(Transfers::kPatience / -2);
  EXPECT_TRUE(first.grant && !second.grant && !third.grant);
  End(first);
  EXPECT_TRUE(second.grant && !third.grant);
  End(second);
  EXPECT_TRUE(third.grant);
}

TEST_F(TransfersTest, AFrozenClientHoldsOthersUpOnceAndIsCancelledInTheEnd) {
  Request &frozen = Begin("a"), &its_next = Begin("a"), &other = Begin("b");
  WatchAfter(2 * Transfers::kPatience);
  EXPECT_TRUE(other.grant && !its_next.grant && !frozen.cancelled);
  End(other);
  Request& later = Begin("b");
  EXPECT_TRUE(later.grant && !its_next.grant);
  End(later);
  WatchAfter(2 * Transfers::kLongest);
  EXPECT_TRUE(frozen.cancelled);
  End(frozen);
  EXPECT_TRUE(its_next.grant);
}

TEST_F(TransfersTest, FrozenClientsHoldNoMoreThanTwiceTheBudget) {
  Request &first = Begin("a"), &second = Begin("b"), &third = Begin("c");
  for (int i = 0; i < 3; ++i) WatchAfter(2 * Transfers::kPatience);
  EXPECT_TRUE(first.grant && second.grant && !third.grant);
  End(second);
  EXPECT_TRUE(third.grant);
}

}  // namespace
}  // namespace sherwood
