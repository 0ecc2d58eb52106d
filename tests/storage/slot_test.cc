#include "storage/slot/slot.h"

#include "core/limits.h"
#include "core/settings.h"
#include "tests/support/status_matchers.h"

namespace sherwood {
namespace {

constexpr uint64_t kEpoch = 77;
constexpr uint64_t kNow = 1'800'000'000'000'000;
constexpr uint64_t kHour = kRetryWindow.count();

// So many hours on, with a wall clock that has been set forward by `wrong_by`.
Now After(int hours, int64_t wrong_by = 0) {
  return {kNow + (hours + wrong_by) * kHour,
          SteadyClock::time_point(std::chrono::hours(hours))};
}

class SlotTest : public testing::Test {
 protected:
  // Adds 1 to the one row.
  absl::StatusOr<Slot::Applied> Push(WriteId id, Now now = After(0),
                                     Mark seen = {}, float gradient = -0.5F) {
    const TableWrite table(WriteKind::kPush, table_, {config_.optimizer});
    Slot::Writer writer({WriteKind::kPush, id, {&table, 1}}, now, nullptr);
    Slot::Write write = {&slot_, seen, {0, keys_, tables_, {&gradient, 1}}};
    Slot::Apply(writer, reads_, {&write, 1});
    if (!write.status.ok()) return write.status;
    return write.applied;
  }

  float Row() {
    float row = 0;
    StoredTable* const table = &table_;
    BatchReader reader({&table, 1}, /*initial=*/true);
    Slot::Read read = {&slot_, {}, {0, keys_, tables_, {&row, 1}}};
    Slot::Pull(reader, reads_, {&read, 1});
    Must(read.status);
    return row;
  }

  ColdReads reads_;
  const TableIndex tables_[1] = {0};
  const Key keys_[1] = {5};
  const TableConfig config_ = Must(Complete({"t", 1, Sgd{2}, Constant{0}}));
  RowMemory memory_;
  StoredTable table_{{.id = 1, .config = config_}, 1, memory_};
  Slot slot_{0, kEpoch};
};

TEST_F(SlotTest, ARetryAppliesOnceAndGetsTheFirstAnswer) {
  EXPECT_EQ(Must(Push({1, kNow})).mark.position, 1);
  EXPECT_EQ(Must(Push({1, kNow})).mark.position, 1);
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(Must(Push({1, kNow + 1}, After(0), {}, 3e38F)).skipped.overflowed,
              1);
  EXPECT_EQ(Row(), 1);
}

TEST_F(SlotTest, ALaterPushMayOvertakeAnEarlierOne) {
  Must(Push({2, kNow + 8}));
  Must(Push({1, kNow + 7}));
  EXPECT_EQ(Row(), 2);
}

TEST_F(SlotTest, ACopyThatArrivesAfterTheWritersNextPushIsRefused) {
  Must(Push({1, kNow}));
  Must(Push({1, kNow + 1}));
  EXPECT_FAILS(Push({1, kNow}), kAborted, "later write");
  EXPECT_EQ(Row(), 2);
}

TEST_F(SlotTest, AForgottenWriteIsRefused) {
  Must(Push({1, kNow}));
  Must(Push({1, kNow}, After(1)));
  EXPECT_FAILS(Push({1, kNow}, After(2)), kAborted, "over an hour ago");
  EXPECT_FAILS(Push({1, kNow}, After(2, -1)), kAborted, "over an hour ago");
  EXPECT_EQ(Row(), 1);
  Must(Push({1, kNow + 2 * kHour}, After(2)));
  EXPECT_FAILS(Push({1, UINT64_MAX}, After(2)), kAborted, "ahead");
}

TEST_F(SlotTest, SettingTheClockForgetsNothingAndStopsNoWrite) {
  float expected = 0;
  int hours = 0;
  for (const int64_t wrong_by : {0, 24, 0, -24, 0, 24 * 365, 0}) {
    for (int i = 0; i < 3; ++i, ++hours) {
      const Now now = After(hours, wrong_by);
      const WriteId id = {static_cast<uint64_t>(hours + 1), now.wall_us};
      Must(Push(id, now));
      for (const int64_t then : {0, 24, -24})
        Must(Push(id, After(hours, then)));
      ASSERT_EQ(Row(), ++expected) << hours;
    }
  }
}

TEST_F(SlotTest, WritesWithNoWriterAreNotRemembered) {
  Must(Push({}));
  Must(Push({}));
  EXPECT_EQ(Row(), 2);
}

TEST_F(SlotTest, AMarkThatTheSlotDoesNotHaveIsDataLoss) {
  const Mark mark = Must(Push({})).mark;
  EXPECT_FAILS(Push({}, After(0), {kEpoch + 1, 1}), kDataLoss, "lost writes");
  EXPECT_FAILS(slot_.Check({kEpoch, 2}), kDataLoss, "lost writes");
  Must(Push({}, After(0), mark));
  EXPECT_EQ(Row(), 2);
}

TEST(SeenWrites, AreBoundedAndExpire) {
  SeenWrites seen;
  for (uint64_t writer = 1; writer <= kMaxWritersPerSlot; ++writer)
    seen.Record({writer, kNow}, {});
  EXPECT_FAILS(seen.Check({UINT64_MAX, kNow}, After(0)), kUnavailable,
               "too many writers");
  Must(seen.Check({UINT64_MAX, kNow + 2 * kHour}, After(2)));
  EXPECT_FALSE(seen.Has(1));
}

TEST(SeenWrites, KeepWhatOnlyTheLastPieceSkipped) {
  SeenWrites seen;
  seen.Record({1, kNow}, {.overflowed = 7});
  EXPECT_EQ(
      Must(seen.Check({1, kNow}, After(0))).value_or(Skipped()).overflowed, 7);
  seen.Record({1, kNow + 1}, {});
  EXPECT_EQ(
      Must(seen.Check({1, kNow + 1}, After(0))).value_or(Skipped{1}).overflowed,
      0);
}

TEST(SeenWrites, ACopyThatOnlyFollowsForgetsByItsOwnClock) {
  Slot slot(0, 1);
  const auto follow = [&](WriteId id, Now now) {
    Must(slot.Replay({{.id = id}}, {1, id.writer}, {}, now));
  };
  const auto has = [&](uint64_t writer) {
    return slot.WithHistory([&](const SlotHistory& history) {
      return history.seen_writes.Has(writer);
    });
  };
  follow({1, kNow}, After(0));
  // From a primary whose clock is wrong.
  follow({2, kNow + 24 * kHour}, After(0));
  EXPECT_TRUE(has(1));
  follow({3, kNow + 2 * kHour}, After(2));
  EXPECT_FALSE(has(1));
  EXPECT_TRUE(has(3));
}

}  // namespace
}  // namespace sherwood
