// Reading a table as it was, while it changes.

#include "tests/server/shards.h"

namespace sherwood {
namespace {

struct Preserved final : RowSink {
  void Preserve(uint32_t, KeyState, Key key, Bytes row) override {
    batch.Add(key, row);
  }
  Contents contents() const {
    Contents all;
    AddRows(batch.keys, batch.rows, all);
    return all;
  }

  RowBatch batch;
};

void Begin(Slot& slot, StoredTable& table, const SaveIds& ids,
           Capture& capture) {
  TableUsage usage;
  slot.BeginCaptures({{{table, ids, capture, usage}}},
                     [](const SlotHistory&) {});
}

// Between the reader's steps the table is written, and grows through splits.
TEST(Capture, HasEachRowOnceAsItWasWhileTheTableChanges) {
  for (const auto& [dim, rows] : {std::pair(34U, 9000), {400U, 600}}) {
    TestShard shard(0, SlotMap::Fixed(1, 1), SystemMicros);
    Must(shard.catalog().Create(Must(Complete({"t", dim})), true));
    StoredTable& table = *Must(shard.catalog().Find("t"))->rows;
    Must(WriteTo(shard, "t", WriteKind::kPush, Range(rows), 1));
    std::mt19937_64 random(dim);
    const auto change = [&] {
      Must(WriteTo(shard, "t", WriteKind::kErase,
                   RandomKeys(random, rows / 20, rows), 0));
      Must(WriteTo(shard, "t", WriteKind::kPush,
                   RandomKeys(random, rows / 4, rows * 9), 2));
    };
    Preserved sinks[2];
    Capture captures[] = {{&sinks[0]}, {&sinks[1]}};
    Contents expected[2];
    for (const int i : {0, 1}) {
      expected[i] = ContentsOf(shard, "t");
      Begin(shard.slot(0), table, {.save = i == 0 ? 7U : 0U}, captures[i]);
      change();
    }
    int steps = 0;
    for (; captures[0].next_hash[kRows] || captures[1].next_hash[kRows];
         ++steps) {
      Must(shard.cell(0, table).ReadCapture(captures[steps % 2],
                                            sinks[steps % 2].batch));
      if (steps < 8) change();
    }
    EXPECT_GT(steps, 8);
    for (const int i : {0, 1})
      EXPECT_TRUE(sinks[i].contents() == expected[i]) << dim << " " << i;
  }
}

TEST(Capture, IncrementsStayRightWhenGenerationsRunOut) {
  MemoryFileSystem files;
  Shards shards(files, 1, 1);
  shards.Create({"t", 1});
  shards.Write(WriteKind::kPush, Range(100));
  Must(shards.Save("0"));
  StoredTable& table = *Must(shards.servers[0].shard.catalog().Find("t"))->rows;
  Slot& slot = shards.servers[0].shard.slot(0);
  for (int round = 1; round <= 3; ++round) {
    shards.Write(WriteKind::kErase, {Key(50 + round)});
    for (int i = 0; i < 50'000; ++i) {
      if (i % 10'000 == 0)
        shards.Write(WriteKind::kPush, {Key(round * 10 + i / 10'000)});
      Capture snapshot = {};
      Begin(slot, table, {}, snapshot);
      slot.EndCapture(table, snapshot);
    }
    const Manifest increment = Must(shards.Save(std::to_string(round), true));
    EXPECT_LT(increment.bytes(), 600);
    EXPECT_TRUE(SavedRows(shards.directory, std::to_string(round)) ==
                shards.Rows());
  }
}

}  // namespace
}  // namespace sherwood
