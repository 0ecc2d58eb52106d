#include <future>
#include <set>

#include "client/calls/acknowledged.h"
#include "client/calls/pieces.h"
#include "client/calls/unreported.h"
#include "client/calls/worker_pool.h"
#include "client/calls/writer_pool.h"
#include "tests/support/status_matchers.h"
#include "tests/support/vectors.h"

namespace sherwood::internal {
namespace {

TEST(Pieces, CoverEveryKeyOnceWithinTheirBounds) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 100; ++round) {
    SlotMap map = SlotMap::Fixed(16, 3);
    if (round % 2 == 1) std::ranges::shuffle(map.owners, random);
    const RoutedKeys routed[] = {{Range(random() % 400), 16},
                                 {Range(random() % 50, 1000), 16}};
    const TableLoad loads[] = {{&routed[0], 10}, {&routed[1], 100}};
    std::multiset<Key> keys;
    std::vector<size_t> slot_bytes(16), pieces_in_slot(16);
    for (const Piece& piece : CutIntoPieces(loads, map, 300, 500)) {
      size_t bytes = 0;
      for (const auto& [table, begin, end] : piece.segments) {
        for (const Key key :
             routed[table].keys.span().subspan(begin, end - begin)) {
          const uint32_t slot = SlotOf(key, 16);
          ASSERT_EQ(map.owners[slot], piece.shard);
          ASSERT_EQ(std::ranges::count(piece.slots, slot), 1);
          keys.insert(key);
          bytes += loads[table].bytes_per_key;
          slot_bytes[slot] += loads[table].bytes_per_key;
        }
      }
      ASSERT_LE(bytes, piece.slots.size() == 1 ? 500 : 300);
      for (const uint32_t slot : piece.slots) ++pieces_in_slot[slot];
    }
    ASSERT_EQ(keys.size(), routed[0].keys.size() + routed[1].keys.size());
    ASSERT_EQ(std::set(keys.begin(), keys.end()).size(), keys.size());
    for (int slot = 0; slot < 16; ++slot)
      ASSERT_TRUE(pieces_in_slot[slot] <= 1 || slot_bytes[slot] > 500);
  }
}

TEST(Pieces, ASmallCallIsOneForEachServer) {
  const RoutedKeys routed(Range(1000), 256);
  const std::vector<TableLoad> loads(30, {&routed, 8});
  EXPECT_EQ(
      CutIntoPieces(loads, SlotMap::Fixed(256, 3), 1 << 20, 1 << 20).size(), 3);
}

TEST(Acknowledged, KeepsAnEarlierLifesMarkUntilALaterOneHasSeenIt) {
  using Marks = std::vector<SlotMark>;
  Acknowledged acknowledged(1);
  acknowledged.Add(Marks{{0, {5, 9}}, {0, {5, 3}}});
  acknowledged.Add(Marks{{0, {6, 4}}}, Marks{{0, {5, 3}}});
  const Marks both = acknowledged.In({{0}});
  EXPECT_EQ(both, (Marks{{0, {5, 9}}, {0, {6, 4}}}));
  acknowledged.Add(Marks{{0, {6, 10}}}, both);
  EXPECT_EQ(acknowledged.In({{0}}), (Marks{{0, {6, 10}}}));
}

TEST(WriterPool, FollowsTheServersClockBothWays) {
  constexpr uint64_t kDayUs = 86'400'000'000;
  WriterPool writers([] { return 7; });
  writers.SetServerTime(5 * kDayUs);
  const WriterPool::Id first = *writers.Take();
  EXPECT_EQ(first.sequence, 5 * kDayUs);

  writers.SetServerTime(5 * kDayUs - 1000);
  EXPECT_EQ(writers.Take()->sequence, first.sequence + 1);

  writers.SetServerTime(kDayUs);
  const WriterPool::Id after = *writers.Take();
  EXPECT_EQ(after.sequence, kDayUs);
  EXPECT_NE(after.writer, first.writer);
}

TEST(Concurrent, WorkersRunEveryTaskAndWritersNeverShareAName) {
  WriterPool writers([] { return 1; });  // A clock that stands still.
  Acknowledged acknowledged(1);
  Unreported unreported;
  std::vector<std::pair<uint64_t, uint64_t>> names(2000);
  std::atomic<int> running = 0;
  WorkerPool workers(3);
  const auto submit = [&](size_t first) {
    for (size_t i = first; i < names.size(); i += 2) {
      workers.Submit([&, i] {
        EXPECT_LE(++running, 3);
        const WriterPool::Lease id = writers.Take();
        names[i] = {id->writer, id->sequence};
        acknowledged.Add({{{0, {1, i}}}});
        unreported.Remove(unreported.Add(absl::UnknownError("")));
        --running;
      });
    }
  };
  auto other = std::async(std::launch::async, submit, 1);
  submit(0);
  other.get();
  workers.Drain();
  EXPECT_EQ(std::set(names.begin(), names.end()).size(), names.size());
  EXPECT_EQ(acknowledged.In({{0}})[0].mark.position, names.size() - 1);
  Must(unreported.Take());
}

}  // namespace
}  // namespace sherwood::internal
