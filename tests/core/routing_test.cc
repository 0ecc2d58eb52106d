#include <set>

#include "core/merged_write.h"
#include "core/slot_map.h"
#include "tests/support/status_matchers.h"
#include "tests/support/vectors.h"

namespace sherwood {
namespace {

TEST(Routing, HashesMatchTheirPublishedValues) {
  EXPECT_EQ(Mix64(0x9e3779b97f4a7c15),
            0xe220a8397b1dcdaf);  // SplitMix64's first output from seed 0.
  EXPECT_EQ(SlotOf(0x9e3779b97f4a7c15, 256), 0xe2);
  EXPECT_EQ(KeyOf(""), 0x2d06800538d394c2);
  EXPECT_EQ(KeyOf("abc"), 0x78af5f94892f3950);
}

TEST(Routing, SequentialAndStridedKeysSpreadWithinFivePercent) {
  constexpr Key kKeys = 2'000'000;
  for (const Key stride :
       {Key{1}, Key{2}, Key{256}, Key{1000}, Key{1} << 32, Key{1} << 43}) {
    double in_slot[256] = {};
    for (Key i = 0; i < kKeys; ++i) ++in_slot[SlotOf(i * stride, 256)];
    for (const uint32_t shards : {2, 3, 7, 12}) {
      const SlotMap map = SlotMap::Fixed(256, shards);
      std::vector<double> load(shards);
      for (uint32_t slot = 0; slot < 256; ++slot)
        load[map.owners[slot]] += in_slot[slot];
      for (const double keys : load)
        EXPECT_NEAR(keys * shards / kKeys, 1, 0.05) << shards << " " << stride;
    }
  }
}

TEST(RoutedKeys, AreTheBatchsDistinctKeysInOrderOfSlot) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 60; ++round) {
    const uint32_t slots = 1 << (round % 10);
    Keys batch(round == 0 ? 0 : random() % 3000);
    const uint64_t range = 1 + random() % 5000;
    for (Key& key : batch) key = random() % range - 2;
    const RoutedKeys routed(batch, slots);

    ASSERT_EQ(routed.keys.size(), std::set(batch.begin(), batch.end()).size());
    ASSERT_EQ(routed.slot_starts.back(), routed.keys.size());
    for (uint32_t slot = 0; slot < slots; ++slot) {
      for (uint32_t i = routed.slot_starts[slot];
           i < routed.slot_starts[slot + 1]; ++i)
        ASSERT_EQ(SlotOf(routed.keys[i], slots), slot);
    }
    std::set<Key> seen;
    for (size_t position = 0; position < batch.size(); ++position) {
      ASSERT_EQ(routed.keys[routed.index_of[position]], batch[position]);
      ASSERT_EQ(routed.IsFirst(position), seen.insert(batch[position]).second);
    }
    std::vector<uint32_t> scratch;
    EXPECT_EQ(HasDuplicates(batch, scratch), seen.size() < batch.size());
  }
}

TEST(MergedWrite, APushSumsAndCountsAndAnAssignKeepsTheLast) {
  const Keys keys = {7, 7, 7};
  const Floats rows = {1, 2, 4};
  MergedWrite push(WriteKind::kPush, keys, 1, 4, true);
  MergedWrite assign(WriteKind::kAssign, keys, 1, 4, false);
  for (const float& row : rows) {
    push.Add(&row, UINT32_MAX / 2, 0.5F);
    assign.Add(&row);
  }
  EXPECT_EQ(push.values()[0], 3.5F);
  EXPECT_EQ(push.counts()[0], UINT32_MAX);
  EXPECT_EQ(assign.values()[0], 4);
  EXPECT_TRUE(assign.counts().empty());
}

}  // namespace
}  // namespace sherwood
