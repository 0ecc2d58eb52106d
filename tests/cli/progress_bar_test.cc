#include "cli/progress_bar.h"

#include <gtest/gtest.h>

namespace sherwood {
namespace {

TEST(ProgressLine, ShowsTheShareDoneAndTheTimeLeft) {
  const std::chrono::seconds elapsed(30);
  EXPECT_EQ(ProgressLine("Saving", 1, 4, elapsed),
            "Saving [#####               ]  25%  1m 30s left");
  EXPECT_EQ(ProgressLine("Saving", 1, 4, {}),
            "Saving [#####               ]  25%");
  EXPECT_EQ(ProgressLine("Saving", 3, 0, elapsed),
            "Saving [                    ]   0%");
  EXPECT_EQ(ProgressLine("Saving", 5, 4, elapsed),
            "Saving [####################] 100%");
}

}  // namespace
}  // namespace sherwood
