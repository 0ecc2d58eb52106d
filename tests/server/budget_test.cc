#include "server/rpc/budget.h"

#include <gtest/gtest.h>

namespace sherwood {
namespace {

TEST(Budget, SharesOnlyWhatIsNotWithheldAndStillServesALargeCall) {
  Budget budget(100);
  budget.Withhold(75);
  Budget::Grant large = budget.Take(60);
  EXPECT_NE(large, nullptr);
  EXPECT_EQ(budget.Take(1), nullptr);
  large = nullptr;

  const Budget::Grant first = budget.Take(20);
  EXPECT_NE(budget.Take(5), nullptr);
  Budget::Grant second;
  budget.TakeWhenFree(20,
                      [&](Budget::Grant grant) { second = std::move(grant); });
  EXPECT_TRUE(budget.HasLine());
  EXPECT_EQ(second, nullptr);

  budget.Withhold(0);
  EXPECT_FALSE(budget.HasLine());
  EXPECT_NE(second, nullptr);
}

}  // namespace
}  // namespace sherwood
