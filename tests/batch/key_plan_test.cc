#include "batch/key_plan.h"

#include <map>
#include <set>

#include "batch/merger.h"
#include "client/calls/recent_plans.h"
#include "core/slot_map.h"
#include "tests/support/status_matchers.h"
#include "tests/support/vectors.h"

namespace sherwood {
namespace {

// Some tables are empty or have no values, and all draw from the same keys.
struct RandomCall {
  explicit RandomCall(std::mt19937_64& random) : keys(random() % 6) {
    const uint64_t range = 1 + random() % 3000;
    for (Keys& own : keys) {
      own.resize(random() % 4 == 0 ? 0 : random() % 1500);
      for (Key& key : own) key = random() % range - 2;
      tables.push_back(
          {own, static_cast<uint32_t>(random() % 2 == 0 ? 8 * (random() % 5)
                                                        : random() % 7)});
    }
  }

  std::vector<Keys> keys;
  std::vector<TableKeys> tables;
};

template <typename T>
PooledArray<T> CopyOf(std::span<T> values) {
  PooledArray<T> copy(values.size());
  std::ranges::copy(values, copy.begin());
  return copy;
}

// As a server gets them.
RoutedKeys Received(const RoutedKeys& sent) {
  return {CopyOf(sent.keys.span()), CopyOf(sent.tables.span()), sent.widths};
}

TEST(KeyPlan, RoutesEachTablesDistinctKeysAsAServerExpectsThem) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 80; ++round) {
    const uint32_t slots = 1 << (round % 10);
    const RandomCall call(random);
    const KeyPlan plan(call.tables, slots);
    const RoutedKeys& routed = *plan.routed();

    std::set<std::tuple<uint32_t, size_t, Key>> distinct;
    for (size_t table = 0; table < call.keys.size(); ++table) {
      for (size_t i = 0; const Key key : call.keys[table]) {
        distinct.emplace(SlotOf(key, slots), table, key);
        const size_t index = plan.Of(table)[i++].index;
        ASSERT_EQ(routed.keys[index], key);
        ASSERT_EQ(routed.tables[index], table);
      }
    }
    ASSERT_EQ(routed.keys.size(), distinct.size());
    for (size_t i = 0; const auto& [slot, table, key] : distinct) {
      ASSERT_TRUE(routed.starts[slot].key <= i &&
                  i < routed.starts[slot + 1].key);
      ASSERT_EQ(SlotOf(routed.keys[i], slots), slot);
      ASSERT_EQ(routed.tables[i++], table);
    }

    RoutedKeys received = Received(routed);
    ASSERT_TRUE(received.FindStarts(slots));
    EXPECT_FALSE(received.HasDuplicates());
    EXPECT_EQ(received.table_sizes, routed.table_sizes);
    for (uint32_t slot = 0; slot < slots; ++slot) {
      ASSERT_EQ(received.KeysIn(slot), routed.KeysIn(slot));
      ASSERT_EQ(received.ValuesIn(slot), routed.ValuesIn(slot));
    }
  }
}

TEST(RoutedKeys, FindsKeysThatAreRepeatedOrOutOfOrder) {
  const Keys keys = Range(500);
  const KeyPlan plan({{{keys, 1}, {keys, 1}}}, 4);
  for (size_t i = 1; i < 2 * keys.size(); ++i) {
    RoutedKeys repeated = Received(*plan.routed());
    repeated.keys[i] = repeated.keys[i - 1];
    repeated.tables[i] = repeated.tables[i - 1];
    ASSERT_TRUE(repeated.FindStarts(4));
    ASSERT_TRUE(repeated.HasDuplicates()) << i;
  }
  RoutedKeys swapped = Received(*plan.routed());
  std::swap(swapped.keys[0], swapped.keys[999]);
  EXPECT_FALSE(swapped.FindStarts(4));
  RoutedKeys unknown = Received(*plan.routed());
  unknown.tables[999] = 2;
  EXPECT_FALSE(unknown.FindStarts(4));
}

TEST(Merger, APushSumsInTheCallersOrderAndAnAssignKeepsTheLast) {
  std::mt19937_64 random(2);
  for (int round = 0; round < 40; ++round) {
    const RandomCall call(random);
    const KeyPlan plan(call.tables, 16);
    size_t value_count = 0;
    for (const auto& [keys, width] : call.tables)
      value_count += keys.size() * width;
    const Floats values = RandomFloats(random, value_count);
    struct Expected {
      Floats sum, last;
      uint32_t count = 0;
    };
    std::map<std::pair<size_t, Key>, Expected> expected;
    auto next = values.begin();
    for (size_t table = 0; const auto& [keys, width] : call.tables) {
      for (const Key key : keys) {
        Expected& own = expected[{table, key}];
        own.sum.resize(width);
        own.last.assign(next, next + width);
        for (float& sum : own.sum) sum += *next++;
        ++own.count;
      }
      ++table;
    }

    for (const WriteKind kind : {WriteKind::kPush, WriteKind::kAssign}) {
      const Batch batch = Merge(kind, plan, values.data());
      for (uint32_t slot = 0; slot < 16; ++slot) {
        const auto width_of = [&](TableIndex table) {
          return call.tables[table].width;
        };
        batch.In(slot).ForEachCell(
            width_of, [&](TableIndex table, const SlotBatch& cell) {
              for (size_t i = 0; i < cell.keys.size(); ++i) {
                const Expected& own = expected.at({table, cell.keys[i]});
                ASSERT_TRUE(std::ranges::equal(
                    cell.values.subspan(i * width_of(table), width_of(table)),
                    kind == WriteKind::kPush ? own.sum : own.last));
                ASSERT_EQ(cell.CountOf(i),
                          kind == WriteKind::kPush ? own.count : 1);
              }
            });
      }
    }
  }
}

TEST(Merger, ScalesGradientsAndStopsCountsAtTheirLimit) {
  const Keys keys = {7, 7, 7};
  const KeyPlan plan({{{keys, 1}}}, 4);
  Merger merger(WriteKind::kPush, plan, /*has_counts=*/true);
  merger.Add(0, 3, Floats{1, 2, 4}.data(),
             std::vector(3, UINT32_MAX / 2).data(), 0.5F);
  const Batch batch = std::move(merger).Finish();
  EXPECT_EQ(batch.values[0], 3.5F);
  EXPECT_EQ(batch.counts[0], UINT32_MAX);
}

TEST(RecentPlans, APlanIsReusedOnceAndOnlyForTheVerySameKeys) {
  internal::RecentPlans plans;
  const Keys keys = {5, 6, 5, 7};
  const auto kept =
      std::make_shared<const KeyPlan>(std::vector<TableKeys>{{keys, 2}}, 4);
  plans.Keep(kept);
  for (const Keys& other :
       {Keys{5, 6, 6, 7}, {6, 5, 5, 7}, {5, 6, 5}, {5, 6, 5, 8}})
    EXPECT_NE(plans.TakeOrMake({{{other, 2}}}, 4), kept);
  EXPECT_NE(plans.TakeOrMake({{{keys, 3}}}, 4), kept);
  EXPECT_NE(plans.TakeOrMake({{{keys, 2}, {keys, 2}}}, 4), kept);
  EXPECT_EQ(plans.TakeOrMake({{{Keys(keys), 2}}}, 4), kept);
  EXPECT_NE(plans.TakeOrMake({{{keys, 2}}}, 4), kept);
}

}  // namespace
}  // namespace sherwood
