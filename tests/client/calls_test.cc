#include <future>
#include <set>

#include "batch/key_plan.h"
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
    const Keys narrow = Range(random() % 400),
               wide = Range(random() % 50, 1000);
    const KeyPlan plan({{{narrow, 1}, {wide, 25}}}, 16);
    const RoutedKeys& routed = *plan.routed();
    std::vector<Piece> pieces = CutIntoPieces(routed, map, 300, 500);
    if (round % 3 == 0) {
      std::ranges::shuffle(map.owners, random);
      for (const Piece& piece : std::exchange(pieces, {}))
        std::ranges::copy(Split(piece, routed, map),
                          std::back_inserter(pieces));
    }
    std::multiset<Key> keys;
    std::vector<size_t> slot_bytes(16), pieces_in_slot(16);
    for (const Piece& piece : pieces) {
      size_t bytes = 0, values = 0;
      for (const auto& [first, end] : piece.runs) {
        for (size_t i = first.key; i < end.key; ++i) {
          const uint32_t slot = SlotOf(routed.keys[i], 16);
          ASSERT_EQ(map.owners[slot], piece.shard);
          ASSERT_EQ(std::ranges::count(piece.slots, slot), 1);
          keys.insert(routed.keys[i]);
          const size_t width = routed.widths[routed.tables[i]];
          values += width;
          bytes += kBytesPerKey + 4 * width;
          slot_bytes[slot] += kBytesPerKey + 4 * width;
        }
      }
      ASSERT_EQ(piece.value_count(), values);
      ASSERT_LE(bytes, piece.slots.size() == 1 ? 500 : 300);
      for (const uint32_t slot : piece.slots) ++pieces_in_slot[slot];
    }
    ASSERT_EQ(keys.size(), narrow.size() + wide.size());
    ASSERT_EQ(std::set(keys.begin(), keys.end()).size(), keys.size());
    for (int slot = 0; slot < 16; ++slot)
      ASSERT_TRUE(pieces_in_slot[slot] <= 1 || slot_bytes[slot] > 500);
  }
}

TEST(Pieces, ASmallCallIsOneForEachServer) {
  const Keys keys = Range(1000);
  const KeyPlan plan(std::vector<TableKeys>(30, {keys, 1}), 256);
  EXPECT_EQ(
      CutIntoPieces(*plan.routed(), SlotMap::Fixed(256, 3), 1 << 20, 1 << 20)
          .size(),
      3);
}

TEST(Pieces, OfAnEraseAreThoseOfAPushOfItsKeys) {
  const Keys narrow = Range(400), wide = Range(50, 1000);
  const KeyPlan push({{{narrow, 1}, {wide, 25}}}, 16),
      erase({{{narrow, 0}, {wide, 0}}}, 16);
  const auto sizes = [](const KeyPlan& plan, std::vector<uint32_t> unsent) {
    std::vector<size_t> counts;
    for (const Piece& piece :
         CutIntoPieces(*plan.routed(), SlotMap::Fixed(16, 3), 300, 800,
                       /*every_slot=*/false, unsent))
      counts.push_back(piece.key_count());
    return counts;
  };
  EXPECT_EQ(sizes(erase, {1, 25}), sizes(push, {}));
  EXPECT_LT(sizes(erase, {}).size(), sizes(push, {}).size());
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
