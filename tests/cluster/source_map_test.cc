// What a follower makes of its sources' greetings, whichever comes first.

#include "server/follower/source_map.h"

#include <algorithm>
#include <array>

#include "core/slot_map.h"
#include "tests/support/status_matchers.h"

namespace sherwood {
namespace {

v1::Server FixedServer(uint32_t shard, uint32_t shards, uint32_t slots) {
  const SlotMap map = SlotMap::Fixed(slots, shards);
  v1::Server server;
  server.set_shard(shard);
  server.mutable_slot_map()->set_epoch(map.epoch);
  server.mutable_slot_map()->set_shards(shards);
  for (const uint32_t owner : map.owners)
    server.mutable_slot_map()->add_owners(owner);
  return server;
}

TEST(FollowedServers, OfTwoClustersLeaveAMapThatIsSafeToRead) {
  const std::array<std::string, 3> addresses = {"a:1", "b:1", "c:1"};
  const std::array servers = {FixedServer(0, 2, 16), FixedServer(1, 2, 16),
                              FixedServer(0, 1, 256)};
  // The servers answer in this order, and are always listed in their own.
  std::array<size_t, 3> turns = {0, 1, 2};
  do {
    SourceMap map;
    absl::Status status;
    for (size_t turn = 0; turn < turns.size(); ++turn) {
      std::vector<SourceMap::Greeting> greetings;
      for (size_t i = 0; i < servers.size(); ++i) {
        if (turns[i] <= turn) greetings.push_back({addresses[i], servers[i]});
      }
      status = map.Update(greetings);
      for (uint32_t slot = 0; slot < map.slots(); ++slot)
        ASSERT_LT(map.ShardOf(slot), map.addresses().size());
    }
    EXPECT_FAILS(status, kInvalidArgument, "not of one cluster");
    EXPECT_THAT(map.addresses(), testing::Each(""));
  } while (std::ranges::next_permutation(turns).found);
}

}  // namespace
}  // namespace sherwood
