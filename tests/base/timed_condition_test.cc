#include "base/timed_condition.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

#include "base/sleep.h"

namespace sherwood {
namespace {

constexpr auto kNever = SteadyClock::time_point::max();

TEST(TimedCondition, WaitsUntilTheDeadlineAndKeepsTheLock) {
  Mutex mutex;
  MutexLock lock(mutex);
  TimedCondition condition;
  const auto deadline = SteadyClock::now() + std::chrono::milliseconds(20);
  int looks = 0;
  EXPECT_FALSE(condition.WaitUntil(lock, deadline, /*stop=*/{}, [&] {
    ++looks;
    return false;
  }));
  EXPECT_GE(SteadyClock::now(), deadline);
  EXPECT_LT(looks, 10) << "it spins";
  EXPECT_FALSE(condition.WaitUntil(lock, deadline));
  EXPECT_TRUE(lock.owns_lock());
}

// A lost notification would leave every thread waiting for ever.
TEST(ConcurrentWaits, ThreadsTakeTurns) {
  constexpr int kThreads = 4, kTurns = 4000;
  Mutex mutex;
  TimedCondition condition;
  int turn = 0;
  std::vector<std::jthread> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread)
    threads[thread] = std::jthread([&, thread] {
      for (int own = thread; own < kTurns; own += kThreads) {
        MutexLock lock(mutex);
        EXPECT_TRUE(condition.WaitUntil(lock, kNever, /*stop=*/{},
                                        [&] { return turn == own; }));
        ++turn;
        condition.NotifyAll();
      }
    });
  threads.clear();
  EXPECT_EQ(turn, kTurns);
}

TEST(ConcurrentWaits, AStopEndsASleepWheneverItComes) {
  for (int round = 0; round < 500; ++round) {
    const std::jthread sleeper([](const std::stop_token& stop) {
      EXPECT_FALSE(Sleep(stop, std::chrono::hours(1)));
    });
    std::this_thread::sleep_for(std::chrono::microseconds(round % 100));
  }
}

}  // namespace
}  // namespace sherwood
