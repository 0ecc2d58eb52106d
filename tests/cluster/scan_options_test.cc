#include <numeric>

#include "tests/support/test_cluster.h"

namespace sherwood {
namespace {

Keys ScannedKeys(const Table& table, const ScanOptions& options) {
  Keys keys;
  Must(table.Scan(
      [&](const ScanPage& page) {
        keys.insert(keys.end(), page.keys.begin(), page.keys.end());
        return true;
      },
      options));
  return keys;
}

TEST(ScanOptions, GiveEachRowsAgeAndState) {
  const TestCluster cluster(1);
  // Its rows are split, and so have their state apart from their weights.
  const Table table = Must(cluster.Connect().CreateTable({"t", 8, Adagrad{}}));
  const auto start = std::chrono::system_clock::now() - std::chrono::hours(1);
  // The clock follows once pushes agree on the time.
  for (const Key key : {1, 2}) {
    for (int push = 0; push < 4; ++push)
      Must(table.Push(Keys{key}, Floats(8, static_cast<float>(key)),
                      {.event_time = start + key * std::chrono::seconds(100)}));
  }
  std::map<Key, float> ages;
  Must(table.Scan(
      [&](const ScanPage& page) {
        for (size_t i = 0; i < page.keys.size(); ++i) {
          const auto gradient = static_cast<float>(page.keys[i]);
          ages[page.keys[i]] = page.ages[i];
          EXPECT_TRUE(std::ranges::equal(page.states.subspan(i * 8, 8),
                                         Floats(8, 4 * gradient * gradient)));
        }
        return true;
      },
      {.ages = true, .states = true}));
  ASSERT_EQ(ages.size(), 2);
  EXPECT_NEAR(ages[1], 100, 0.5);
  EXPECT_EQ(ages[2], 0);
}

TEST(ScanOptions, ASampleIsFairToSlotsOfAnySize) {
  const TestCluster cluster(2, {"--slots=2"});
  const Table table = Must(cluster.Connect().CreateTable(Counter("t")));
  Keys keys;
  for (Key key = 0; key < 80'000; ++key) {
    if (SlotOf(key, 2) == 0 || key % 10 == 0) keys.push_back(key);
  }
  Must(AddOne(table, keys));
  std::array<double, 2> sampled = {};
  for (const Key key : ScannedKeys(table, {.fraction = 0.25}))
    ++sampled[SlotOf(key, 2)];
  EXPECT_NEAR(sampled[0], 10'000, 600);  // These are over six deviations.
  EXPECT_NEAR(sampled[1], 1'000, 200);
}

TEST(ScanOptions, FindTheHottestRowsInSteps) {
  const TestCluster cluster(1, {"--slots=2"});
  const Table table = Must(cluster.Connect().CreateTable(Counter("t")));
  Keys keys(300'000);
  std::iota(keys.begin(), keys.end(), 0);
  Must(AddOne(table, keys));
  Must(AddOne(table, {7, 7, 7, 123'456, 123'456, 299'999}));
  std::map<uint32_t, Key> by_count;
  uint64_t compared = 0, pages = 0;
  Must(table.Scan(
      [&](const ScanPage& page) {
        EXPECT_EQ(page.keys.size(), 3);
        for (size_t i = 0; i < page.keys.size(); ++i) {
          if (page.counts[i] > 1) by_count[page.counts[i]] = page.keys[i];
        }
        compared += page.compared_rows;
        return ++pages > 0;
      },
      {.hottest = 3}));
  EXPECT_EQ(by_count,
            (std::map<uint32_t, Key>{{4, 7}, {3, 123'456}, {2, 299'999}}));
  EXPECT_EQ(compared, keys.size());
  EXPECT_EQ(pages, 2);

  const auto any = [](const ScanPage&) { return true; };
  EXPECT_FAILS(table.Scan(any, {.fraction = 0}), kInvalidArgument, "fraction");
  EXPECT_FAILS(table.Scan(any, {.fraction = 0.5, .hottest = 1}),
               kInvalidArgument, "fraction");
  EXPECT_FAILS(table.Scan(any, {.hottest = 65}), kInvalidArgument, "at most");
}

}  // namespace
}  // namespace sherwood
