#pragma once

#include "base/random_id.h"
#include "server/eviction/sweep.h"
#include "tests/server/shard_helpers.h"
#include "tests/support/threads.h"

namespace sherwood {

// A whole cluster in one shard, whose clock a test moves. Its first table is
// "t".
class ClockedShard {
 public:
  explicit ClockedShard(uint32_t slots = 4, size_t memory_bytes = SIZE_MAX)
      : shard(
            0, SlotMap::Fixed(slots, 1), [this] { return now_us.load(); },
            memory_bytes) {}

  // Rows start at 5, and each occurrence adds 1.
  void Create(const Retention& retention, uint32_t dim = 1,
              const std::string& name = "t") {
    Create({.name = name,
            .dim = dim,
            .optimizer = Sgd{1},
            .initializer = Constant{5},
            .retention = retention});
  }
  void Create(const TableConfig& config) {
    Must(shard.catalog().Create(Must(Complete(config)), true));
  }
  void Alter(const Retention& retention) {
    Must(shard.catalog().Alter(table()->record.id,
                               {.retention = Must(Complete(retention))}));
  }
  Catalog::Table table(const std::string& name = "t") {
    return Must(shard.catalog().Find(name));
  }

  // Returns the keys that were turned away.
  Keys Push(const Keys& keys, const std::string& name = "t", WriteId id = {},
            uint64_t event_s = 0) {
    const Floats gradients(keys.size() * table(name)->rows->dim(), -1);
    Written written = Must(shard.Write(WriteKind::kPush, id,
                                       {{table(name),
                                         keys,
                                         gradients.data(),
                                         {},
                                         {event_s * 1'000'000, RandomId()}}}));
    EXPECT_TRUE(written.failures.empty());
    written.turned_away.resize(1);
    std::ranges::sort(written.turned_away[0]);
    return written.turned_away[0];
  }

  // With writes to one key all the while.
  void WriteFor(int seconds, Key key = -1) {
    for (int i = 0; i < seconds; ++i) {
      now_us += 1'000'000;
      Push({key});
    }
  }

  Floats Pull(const Keys& keys) { return shard.Pull({{table(), keys}}).at(0); }

  size_t Held(const Keys& keys, KeyState key_state = kRows,
              const std::string& name = "t") {
    const Catalog::Table found = table(name);
    return std::ranges::count_if(keys, [&](Key key) {
      const uint32_t slot = SlotOf(key, shard.slot_count());
      RowBatch rows;
      Must(shard.cell(slot, *found->rows, key_state).ReadRows({&key, 1}, rows));
      return !rows.keys.empty();
    });
  }

  TableUsage Usage(const std::string& name = "t") {
    return shard.Usage(*table(name));
  }

  // In the smallest steps. Returns how many rows and waiting keys went.
  std::array<uint64_t, 2> Shrink(Evictor::Rule rule) {
    Sweep sweep = {rule, Cause::kShrink, /*compact=*/true};
    while (!Must(sweep.Run(shard, *table(), {}))) {
    }
    return sweep.removed;
  }

  std::atomic<uint64_t> now_us = 1'800'000'000'000'000;
  TestShard shard;
};

}  // namespace sherwood
