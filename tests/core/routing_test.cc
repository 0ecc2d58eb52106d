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

}  // namespace
}  // namespace sherwood
