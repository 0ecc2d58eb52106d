#include "server/slots/shard.h"

#include <numeric>
#include <thread>

#include "core/settings.h"
#include "server/engine/scan.h"
#include "server/rpc/budget.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_shard.h"
#include "tests/support/threads.h"
#include "tests/support/vectors.h"

namespace sherwood {
namespace {

Catalog::Table CountingTable(TestShard& shard, const std::string& name,
                             uint32_t dim) {
  const TableConfig config = Must(Complete({name, dim, Sgd{1}, Constant{0}}));
  return Must(
      shard.catalog().Find(Must(shard.catalog().Create(config, true)).id));
}

// Every push adds 1 to all of a key's columns in two tables, one inline and one
// packed, and is sent by two threads at once, as a retry can be.
TEST(Concurrent, PushesApplyOnceAndReadersSeeWholeMutations) {
  constexpr size_t kKeys = 1500;
  constexpr int kPushes = 30;
  TestShard shard(0, SlotMap::Fixed(4, 1), SystemMicros);
  const Catalog::Table narrow = CountingTable(shard, "narrow", 4);
  const Catalog::Table wide = CountingTable(shard, "wide", 40);
  const Keys keys = Range(kKeys);
  const Floats ones(kKeys * 40, -1);
  const auto pull = [&] {
    const auto rows = shard.Pull({{narrow, keys}, {wide, keys}});
    const Floats &a = rows.at(0), &b = rows.at(1);
    for (size_t i = 0; i < b.size(); ++i) {
      if (b[i] != a[i / 40 * 4 + i % 4])
        throw std::runtime_error("a reader saw half a push");
    }
    return Floats(a);
  };
  const uint64_t now = SystemMicros();
  OnThreads(6, [&](int thread) {
    for (uint64_t push = 1; push <= kPushes; ++push) {
      const std::span<const Key> some =
          std::span(keys).first(kKeys * push / kPushes);
      if (thread < 4) {
        Must(shard.Write(
            WriteKind::kPush, {push * 2 + thread % 2, now},
            {{narrow, some, ones.data()}, {wide, some, ones.data()}}));
      } else if (thread == 4) {
        pull();
      } else {
        RowPage page;
        Must(ScanRows(shard, *wide->rows, {}, shard.slot_count(), 100, {},
                      page));
        EXPECT_LE(shard.Usage(*narrow).rows, kKeys);
      }
    }
  });
  const Floats rows = pull();
  for (size_t key = 0; key < kKeys; ++key)
    ASSERT_EQ(rows[key * 4], 2 * (kPushes - key * kPushes / kKeys)) << key;
}

// Four callers share three cores, so some requests get helpers and some do not.
TEST(Concurrent, ALargeRequestGivesTheSameRowsOnSeveralCores) {
  constexpr size_t kKeys = 10'000;
  TestShard shard(0, SlotMap::Fixed(64, 1), SystemMicros, SIZE_MAX,
                  /*cores=*/3);
  const Catalog::Table narrow = CountingTable(shard, "narrow", 1);
  const Catalog::Table wide = CountingTable(shard, "wide", 3);
  const Keys keys = Range(kKeys);
  Floats gradients(3 * kKeys);
  std::iota(gradients.begin(), gradients.end(), 0);
  const auto push = [&](int) {
    const Written written = Must(shard.Write(
        WriteKind::kPush, {},
        {{narrow, keys, gradients.data()}, {wide, keys, gradients.data()}}));
    EXPECT_EQ(written.applied.size(), 64);
  };
  push(0);
  OnThreads(4, push);
  const auto rows = shard.Pull({{narrow, keys}, {wide, keys}});
  for (const Floats& table : rows) {
    for (size_t i = 0; i < table.size(); ++i)
      ASSERT_EQ(table[i], -5 * gradients[i]) << i;
  }
  EXPECT_EQ(rows.at(1).size(), 3 * kKeys);
  EXPECT_EQ(wide->rows->size(kRows), kKeys);
}

TEST(Concurrent, TablesComeAndGoUnderWrites) {
  TestShard shard(0, SlotMap::Fixed(4, 1), SystemMicros);
  const TableConfig config = Must(Complete({"t", 2}));
  const Keys keys = Range(200);
  const Floats values(400, 1);
  OnThreads(4, [&](int thread) {
    for (int i = 0; i < 100; ++i) {
      const uint64_t id = Must(shard.catalog().Create(config, true)).id;
      if (thread == 0) Must(shard.catalog().Drop(id));
      const auto table = shard.catalog().Find(id);
      if (!table.ok()) {
        EXPECT_FAILS(table, kNotFound, "dropped");
        continue;
      }
      const WriteKind kind =
          thread == 1 ? WriteKind::kErase : WriteKind::kAssign;
      EXPECT_EQ(Must(shard.Write(kind, {},
                                 {{*table, keys,
                                   thread == 1 ? nullptr : values.data()}}))
                    .applied.size(),
                4);
    }
  });
}

TEST(Concurrent, ABudgetIsNeverOverdrawn) {
  Budget budget(100);
  std::atomic<int> held = 0;
  OnThreads(4, [&](int) {
    for (int i = 0; i < 5000; ++i) {
      if (const Budget::Grant grant = budget.Take(40)) {
        EXPECT_LE(held += 40, 100);
        held -= 40;
      }
    }
  });
  const Budget::Grant all = budget.Take(100);
  EXPECT_NE(all, nullptr);
  EXPECT_EQ(budget.Take(1), nullptr);
}

TEST(Concurrent, ABudgetServesItsLineInOrder) {
  Budget budget(100);
  Budget::Grant first = budget.Take(60);
  std::vector<int> order;
  for (const int bytes : {70, 10})
    budget.TakeWhenFree(
        bytes, [&, bytes](const Budget::Grant&) { order.push_back(bytes); });
  EXPECT_TRUE(order.empty());
  first = nullptr;
  EXPECT_EQ(order.size(), 2);
  EXPECT_EQ(order[0], 70);

  std::atomic<int> served = 0;
  OnThreads(4, [&](int) {
    for (int i = 0; i < 500; ++i)
      budget.TakeWhenFree(60, [&](const Budget::Grant&) { ++served; });
  });
  EXPECT_EQ(served, 2000);
}

TEST(Catalog, InstallingMergesRecordsAndRespectsDrops) {
  RowMemory memory;
  Catalog catalog(4, memory);
  const TableRecord first = {
      .id = 9, .version = 1, .config = Must(Complete({"t", 2, Sgd{1}}))};
  TableRecord second = first;
  second.version = 2;
  second.ready = true;
  second.config.optimizer = Sgd{2};
  EXPECT_FAILS(catalog.Install(second, false), kDataLoss, "restarted");
  Must(catalog.Install(first, false));
  Must(catalog.Install(second, false));
  const TableRecord merged = Must(catalog.Install(first, false));
  EXPECT_TRUE(merged.ready && merged.config == second.config);

  second.config.dim = 3;
  EXPECT_FAILS(catalog.Install(second, false), kInvalidArgument,
               "dim is 2, not 3");
  Must(catalog.Drop(9));
  EXPECT_FAILS(catalog.Install(first, true), kNotFound, "dropped");
}

}  // namespace
}  // namespace sherwood
