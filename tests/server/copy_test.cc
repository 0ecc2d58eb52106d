#include "server/checkpoints/copier.h"
#include "tests/server/shards.h"
#include "tests/support/threads.h"

namespace sherwood {
namespace {

// One server, with the steps that a client would take to copy its table "a".
struct CopyingServer {
  explicit CopyingServer(FileSystem& files, uint32_t index = 0,
                         SteadyClock::duration patience = std::chrono::hours(1),
                         size_t memory_bytes = SIZE_MAX)
      : shard(index, SlotMap::Fixed(4, index + 1), SystemMicros, memory_bytes),
        durability(Must(Durability::Open(files, {"/data", DurabilityMode::kLog},
                                         shard.engine))),
        copier(shard.engine, *durability, patience) {}

  void Create(const TableConfig& config) {
    Must(shard.catalog().Create(Must(Complete(config)), true));
  }

  Catalog::Table Find(const std::string& name) {
    return Must(shard.catalog().Find(name));
  }

  CopyPlan Begin(const std::string& name) {
    TableRecord source = Find("a")->record;
    source.config.name = name;
    const TableRecord draft = Must(shard.catalog().CreateDraft(
        source.id, source.config, true, RandomId()));
    return {.source = source.id, .draft = draft.id, .start = true};
  }

  absl::Status Fill(const CopyPlan& plan) {
    return Await([&] { return copier.Fill(plan); });
  }

  absl::Status CopyTo(const std::string& name) {
    const CopyPlan plan = Begin(name);
    RETURN_IF_ERROR(Fill(plan));
    return shard.catalog().Publish(plan.draft).status();
  }

  TestShard shard;
  std::unique_ptr<Durability> durability;
  Copier copier;
};

TEST(Copier, ACopyHasEveryBitAndTheClockAndSurvivesAPowerLoss) {
  MemoryFileSystem files;
  auto server = std::make_unique<CopyingServer>(files);
  server->Create({.name = "a",
                  .dim = 5,
                  .optimizer = Adam(),
                  .dtype = Dtype::kBfloat16,
                  .retention = {.min_count = 2}});
  std::mt19937_64 random(1);
  for (uint64_t seed = 0; seed < 5; ++seed)
    Must(WriteTo(server->shard, "a", WriteKind::kPush,
                 RandomKeys(random, 3000, 9000), seed));
  const Contents expected = ContentsOf(server->shard, "a");
  const TableTime time = server->Find("a")->rows->clock().Read();
  ASSERT_GT(server->Find("a")->rows->size(kWaiting), 100);
  Must(server->CopyTo("b"));
  EXPECT_TRUE(ContentsOf(server->shard, "b") == expected);

  files.LosePower(/*holes=*/false);
  server = nullptr;
  server = std::make_unique<CopyingServer>(files);
  EXPECT_TRUE(ContentsOf(server->shard, "b") == expected);
  EXPECT_TRUE(server->Find("b")->rows->clock().Read() == time);
  EXPECT_TRUE(server->Find("b")->available());
}

// Each push names every key, so the rows of one moment all have one count.
TEST(Copier, EachSlotIsOfOneMomentWhileWritesGoOn) {
  MemoryFileSystem files;
  CopyingServer server(files);
  server.Create({"a", 30});
  const Keys keys = Range(20'000);
  Must(WriteTo(server.shard, "a", WriteKind::kPush, keys, 1));
  std::atomic<uint16_t> pushes = 1;
  const std::jthread trainer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++pushes)
      Must(WriteTo(server.shard, "a", WriteKind::kPush, keys, 1));
  });
  for (const char* name : {"b", "c", "d"}) {
    const uint16_t acknowledged = pushes;
    Must(server.CopyTo(name));
    Contents contents = ContentsOf(server.shard, name);
    EXPECT_EQ(contents.size(), keys.size());
    std::map<uint32_t, std::set<uint16_t>> counts;
    for (auto& [key, row] : contents)
      counts[SlotOf(key, 4)].insert(MetadataOf(row.data()).count);
    for (const auto& [slot, each] : counts)
      EXPECT_THAT(each, testing::ElementsAre(testing::Ge(acknowledged)));
  }
}

TEST(Copier, ASecondTryLeavesNothingOfTheFirst) {
  MemoryFileSystem files;
  auto server = std::make_unique<CopyingServer>(files);
  server->Create({"a", 2});
  Must(WriteTo(server->shard, "a", WriteKind::kPush, Range(1000), 1));
  const CopyPlan plan = server->Begin("b");
  Must(server->Fill(plan));
  server = nullptr;
  server = std::make_unique<CopyingServer>(files);
  EXPECT_FAILS(server->shard.catalog().FindAvailable(plan.draft), kUnavailable,
               "copied");
  Must(WriteTo(server->shard, "a", WriteKind::kErase, Range(500), 1));
  Must(server->Fill(plan));
  EXPECT_TRUE(ContentsOf(server->shard, "b") == ContentsOf(server->shard, "a"));

  Must(server->shard.catalog().Publish(plan.draft));
  EXPECT_FAILS(server->Fill(plan), kFailedPrecondition, "not a draft");
}

TEST(Copier, ItIsRefusedRatherThanEvict) {
  MemoryFileSystem files;
  CopyingServer server(files, 0, std::chrono::hours(1), 8 << 20);
  server.Create(
      {.name = "a", .dim = 64, .retention = {.eviction = Eviction::kLru}});
  Must(WriteTo(server.shard, "a", WriteKind::kPush, Range(9000), 1));
  Must(server.CopyTo("b"));
  EXPECT_FAILS(server.CopyTo("c"), kResourceExhausted, "more memory");
  EXPECT_EQ(server.Find("c")->rows->size(kRows), 0);
  for (const char* name : {"a", "b"})
    EXPECT_EQ(server.Find(name)->rows->size(kRows), 9000);
}

TEST(Copier, OnlyShard0DropsAnAbandonedDraftThatIsFilled) {
  for (const uint32_t index : {0, 1}) {
    MemoryFileSystem files;
    auto server = std::make_unique<CopyingServer>(files, index);
    server->Create({"a", 2});
    Must(server->CopyTo("published"));
    Must(server->Fill(server->Begin("filled")));
    server->Begin("empty");
    server = nullptr;
    server = std::make_unique<CopyingServer>(files, index,
                                             std::chrono::milliseconds(1));
    const Catalog& catalog = server->shard.catalog();
    WaitUntil([&] { return catalog.List().size() == 2 + index; });
    server = nullptr;
    CopyingServer after(files, index);
    EXPECT_EQ(after.shard.catalog().Find("filled").ok(), index == 1);
    EXPECT_TRUE(after.Find("published")->available());
  }
}

TEST(Catalog, ARenamedTableTakesItsMemoryAccountAlong) {
  RowMemory memory, followers_memory;
  Catalog catalog(4, memory), follower(4, followers_memory);
  TableList decided;
  catalog.Recover({}, [&](const TableList& list) {
    decided = list;
    return absl::OkStatus();
  });
  const TableConfig config = Must(Complete({"a", 2}));
  const uint64_t id = Must(catalog.Create(config, true)).id;
  Must(follower.Follow(decided));
  Must(catalog.Alter(id, {.name = "b"}));
  Must(catalog.Create(config, true));
  Must(follower.Follow(decided));
  EXPECT_FAILS(catalog.Alter(id, {.name = "a"}), kAlreadyExists, "'a' exists");

  for (const char* name : {"a", "b"}) {
    EXPECT_EQ(&Must(catalog.Find(name))->rows->account(kRows),
              AccountOf(memory, name, kRows).get());
    EXPECT_EQ(&Must(follower.Find(name))->rows->account(kRows),
              AccountOf(followers_memory, name, kRows).get());
  }
}

}  // namespace
}  // namespace sherwood
