// Restores and copies of tables that are many times larger than memory.

#include <future>

#include "server/checkpoints/copier.h"
#include "tests/server/shards.h"
#include "tests/server/spilling_shard.h"

namespace sherwood {
namespace {

class SpillRestore : public testing::Test {
 protected:
  static constexpr size_t kMemory = 512 << 10;
  static constexpr Key kKeys = 8000;  // Their rows take 4 MiB.

  // The large machine has a table that does not spill, with some keys waiting.
  SpillRestore() {
    large_.Create(
        {.name = "t", .dim = 64, .optimizer = Adagrad(), .retention = {2}});
    large_.Write(WriteKind::kPush, Range(kKeys + 500));
    large_.Write(WriteKind::kPush, Range(kKeys));
    Must(large_.Save("base"));
  }

  void Start(uint32_t count, uint32_t slots,
             const DurabilityOptions& options = {},
             size_t memory_bytes = SIZE_MAX) {
    small_ = nullptr;
    small_ =
        std::make_unique<Shards>(files_, count, slots, options, memory_bytes);
  }

  Shards& Small(uint32_t count = 1, uint32_t slots = 4,
                uint64_t disk_limit_bytes = UINT64_MAX) {
    Start(count, slots,
          {.data_dir = "/data", .disk_limit_bytes = disk_limit_bytes}, kMemory);
    small_->Create(Spilling(64));
    return *small_;
  }

  TestShard& shard() { return small_->servers[0].shard; }
  Catalog::Table table(const std::string& name = "t") {
    return Must(shard().catalog().Find(name));
  }

  // Returns the most memory that rows were seen to take meanwhile.
  size_t PeakDuring(const std::function<absl::Status()>& work) {
    std::future<absl::Status> done = std::async(std::launch::async, work);
    size_t peak = 0;
    while (done.wait_for(std::chrono::microseconds(200)) !=
           std::future_status::ready)
      peak = std::max(peak, shard().memory().used_bytes());
    Must(done.get());
    return peak;
  }

  absl::Status Copy(const std::string& from, const TableConfig& to) {
    Copier copier(shard().engine, *small_->servers[0].durability);
    const uint64_t source = table(from)->record.id;
    const TableRecord draft = Must(shard().catalog().CreateDraft(
        source, Must(Complete(to)), true, RandomId()));
    const CopyPlan plan = {source, table(from)->record.origin.restore_id,
                           draft.id, 0, /*start=*/true};
    absl::Status filled = Await([&] { return copier.Fill(plan); });
    Must(filled.ok() ? shard().catalog().Publish(draft.id).status()
                     : shard().catalog().Drop(draft.id).status());
    return filled;
  }

  void DamageColdFiles() {
    for (const auto all = table()->rows->cold().files();
         const auto& file : *all) {
      std::vector<std::byte> bytes = files_.Contents(file->path());
      for (std::byte& byte : bytes) byte ^= std::byte{1};
      Must(Must(files_.Open(file->path(), FileSystem::kUpdate))
               ->Write(0, bytes));
    }
  }

  MemoryFileSystem files_;
  Shards large_{files_, 1, 8};
  std::unique_ptr<Shards> small_;
};

TEST_F(SpillRestore, ALargeMachinesCheckpointFitsOnceTheTableSpills) {
  Shards& small = Small(2);
  for (Shards::Server& server : small.servers)
    Must(server.shard.catalog().Drop(
        Must(server.shard.catalog().Find("t"))->record.id));
  EXPECT_FAILS(small.Restore("base"), kResourceExhausted,
               "create the table with spill");
  small.Create(Spilling(64));
  EXPECT_LE(PeakDuring([&] { return small.Restore("base"); }), kMemory);
  EXPECT_TRUE(table()->record.config.spill);
  EXPECT_TRUE(small.Rows() == large_.Rows());

  Start(2, 4, {"/data"}, kMemory);
  EXPECT_TRUE(small_->Rows() == large_.Rows());
}

TEST_F(SpillRestore, ASavedTableSpillsAgainWhereverItCan) {
  Must(Small().Restore("base"));
  Must(small_->Save("spilled"));
  Start(1, 16, {"/other"}, kMemory);
  Must(small_->Restore("spilled", false, /*weights_only=*/true));
  EXPECT_GT(shard().Usage(*table()).cold_rows, kKeys / 2);
  Contents weights = large_.Rows();
  for (auto& [key, row] : weights)
    row.resize(std::min(row.size(), table()->rows->row_bytes()));
  EXPECT_TRUE(small_->Rows() == weights);

  Start(1, 4, {}, kMemory);
  EXPECT_FAILS(small_->Restore("spilled"), kResourceExhausted, "--data-dir");
  Start(1, 4);
  Must(small_->Restore("spilled"));
  EXPECT_FALSE(table()->record.config.spill);
  EXPECT_TRUE(small_->Rows() == large_.Rows());
}

TEST_F(SpillRestore, IncrementsWhoseKeysDoNotFitMemoryRestoreLiveOrNot) {
  Must(Small().Restore("base"));
  std::mt19937_64 random(1);
  for (const bool live : {true, false, true}) {
    large_.Write(WriteKind::kErase, RandomKeys(random, 500, kKeys));
    large_.Write(WriteKind::kPush, RandomKeys(random, 5000, kKeys + 1000));
    const std::string name = std::to_string(random());
    Must(large_.Save(name, /*incremental=*/true));
    EXPECT_LE(PeakDuring([&] { return small_->Restore(name, live); }), kMemory);
    ASSERT_TRUE(small_->Rows() == large_.Rows());
  }
}

// The keys then come in the order of the table's own maps, and crowd them.
TEST_F(SpillRestore, ATableGoesBackToItsOwnCheckpointLive) {
  constexpr Key kNarrowKeys = 40'000;
  constexpr size_t kMoreMemory = 3 * kMemory;
  Start(1, 16, {"/data"}, kMoreMemory);
  small_->Create(Spilling(8));
  for (Key first = 0; first < kNarrowKeys; first += 1000)
    small_->Write(WriteKind::kPush, Range(1000, first));
  const Contents saved = small_->Rows();
  Must(small_->Save("own"));
  small_->Write(WriteKind::kPush, Range(1000, kNarrowKeys - 500));
  small_->Write(WriteKind::kErase, Range(1000));
  EXPECT_LE(PeakDuring([&] { return small_->Restore("own", /*live=*/true); }),
            kMoreMemory);
  EXPECT_TRUE(small_->Rows() == saved);
}

TEST_F(SpillRestore, WhatTheDiskOrTheIndexHasNoRoomForIsRefusedUnread) {
  Small(1, 4, 2 << 20).Write(WriteKind::kPush, Range(100));
  const Contents before = small_->Rows();
  // Reading any row would find this.
  for (const std::string& name : Must(files_.List("/saves/base"))) {
    std::vector<std::byte> bytes = files_.Contents("/saves/base/" + name);
    if (bytes.size() < 100'000) continue;
    bytes[1000] ^= std::byte{1};
    files_.Set("/saves/base/" + name, bytes);
  }
  EXPECT_FAILS(small_->Restore("base"), kResourceExhausted,
               "--disk-limit of 6");
  shard().cold_store().EndRecovery(UINT64_MAX);
  EXPECT_FAILS(small_->Restore("base"), kDataLoss, "damaged");
  files_.LeaveFree(4 << 20);
  EXPECT_FAILS(small_->Restore("base"), kResourceExhausted,
               "files of the cold");
  shard().memory().SetLimits({56 << 10, 64 << 10, 64 << 10});
  EXPECT_FAILS(small_->Restore("base"), kResourceExhausted, "more memory");
  EXPECT_TRUE(small_->Rows() == before);
}

TEST_F(SpillRestore, TheReplacedTablesFilesMakeWayWithinTheDiskLimit) {
  constexpr uint64_t kLimit = 6 << 20;
  Small(1, 4, kLimit);
  for (const bool live : {false, false, true}) {
    Must(small_->Restore("base", live));
    EXPECT_LE(shard().cold_store().usage().file_bytes(), kLimit + kLimit / 20);
    ASSERT_TRUE(small_->Rows() == large_.Rows());
  }
}

TEST_F(SpillRestore, HotRowsMakeWayForATableThatDoesNotSpill) {
  Must(Small().Restore("base"));
  Shards other(files_, 1, 4);
  other.Create({"plain", 64});
  Must(WriteTo(other.servers[0].shard, "plain", WriteKind::kPush, Range(400),
               1));
  Must(other.Save("plain"));
  EXPECT_LE(PeakDuring([&] { return small_->Restore("plain"); }), kMemory);
  EXPECT_TRUE(ContentsOf(shard(), "plain") ==
              ContentsOf(other.servers[0].shard, "plain"));
  EXPECT_TRUE(small_->Rows() == large_.Rows());
}

TEST_F(SpillRestore, AGuardedTableIsComparedByItsColdRowsToo) {
  Must(Small().Restore("base"));
  const auto check = [&]() -> absl::StatusOr<std::vector<std::string>> {
    const RestorePlan plan = {
        .id = RandomId(), .checkpoint = "own", .open_tables = {"other"}};
    Restorer& restorer = small_->servers[0].checkpoints.restorer;
    RETURN_IF_ERROR(Await([&] { return restorer.Check(plan); }));
    return Must(restorer.Check(plan)).written;
  };
  small_->Write(WriteKind::kPush, Range(10));
  Must(small_->Save("own"));
  EXPECT_TRUE(Must(check()).empty());
  small_->Write(WriteKind::kPush, {5000});
  EXPECT_EQ(Must(check()), std::vector<std::string>{"t"});
  DamageColdFiles();
  EXPECT_FAILS(check(), kDataLoss, "name it to restore it");
}

TEST_F(SpillRestore, DamageFailsASaveAndACopyAndARestoreMendsIt) {
  Must(Small().Restore("base"));
  DamageColdFiles();
  EXPECT_FAILS(small_->Save("bad"), kDataLoss, "/data/cold/rows-");
  TableConfig config = table()->record.config;
  config.name = "u";
  EXPECT_FAILS(Copy("t", config), kDataLoss, "/data/cold/rows-");
  Must(small_->Restore("base"));
  EXPECT_TRUE(small_->Rows() == large_.Rows());
}

TEST_F(SpillRestore, ACopySpillsTooAndIsRefusedWhereItCannotFit) {
  Must(Small(1, 4, 16 << 20).Restore("base"));
  TableConfig config = table()->record.config;
  config.name = "u";
  config.spill = false;
  EXPECT_FAILS(Copy("t", config), kResourceExhausted, "more memory");
  config.spill = true;
  EXPECT_LE(PeakDuring([&] { return Copy("t", config); }), kMemory);
  EXPECT_TRUE(ContentsOf(shard(), "u") == large_.Rows());
  config.name = "v";
  EXPECT_FAILS(Copy("u", config), kResourceExhausted, "--disk-limit");
}

// While the copy waits for its disk, an erase hands it more than it may hold.
TEST_F(SpillRestore, ACopyThatFallsBehindTakesItsSlotAgain) {
  Must(Small(1, 1).Restore("base"));
  TableConfig config = table()->record.config;
  config.name = "u";
  files_.Hang("/data/cold");
  std::future<absl::Status> copied =
      std::async(std::launch::async, [&] { return Copy("t", config); });
  WaitUntil([&] {  // Its capture has begun once it has the clock.
    const absl::StatusOr<Catalog::Table> draft = shard().catalog().Find("u");
    return draft.ok() &&
           (*draft)->rows->clock().Read() == table()->rows->clock().Read();
  });
  small_->Write(WriteKind::kErase, Range(kKeys / 4));
  files_.Hang("");
  Must(copied.get());
  EXPECT_TRUE(ContentsOf(shard(), "u") == small_->Rows());
}

}  // namespace
}  // namespace sherwood
