// Admission, eviction and the memory limit, through real servers.

#include <gmock/gmock.h>

#include <latch>

#include "os/resident_bytes.h"
#include "tests/support/scratch_files.h"
#include "tests/support/secure_cluster.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

TableConfig Retaining(const std::string& name, const Retention& retention,
                      uint32_t dim = 1) {
  TableConfig config = Counter(name, dim);
  config.retention = retention;
  return config;
}

void PushAt(const Table& table, const Keys& keys, int day) {
  using namespace std::chrono;
  for (int i = 0; i < 3; ++i)  // No one push moves the clock.
    Must(table.Push(keys, Floats(keys.size(), -1),
                    {.event_time = sys_days(2020y / 1 / 1) + days(day)}));
}

TEST(Expiry, GoesByTheTablesClockWhichACheckpointTakesBack) {
  const ScratchFiles files;
  TestCluster cluster(2,
                      {"--checkpoint-dir=" + files.Path("saves"),
                       "--metrics-listen=127.0.0.1:0"},
                      files.Path("data"));
  const Client client = cluster.Connect();
  const Table table =
      Must(client.CreateTable(Retaining("t", {.ttl_seconds = 10 * 86400})));
  const auto rows_become = [&](uint64_t rows) {
    WaitUntil([&] { return Must(table.Size()) == rows; });
  };
  PushAt(table, Range(1000), 0);
  PushAt(table, Range(100), 6);
  Must(client.Save("early"));
  PushAt(table, Range(50, 5000), 11);
  rows_become(150);
  double expired = 0;
  for (const uint32_t shard : {0, 1})
    expired +=
        Scrape(MetricsAddress(cluster.server(shard)) + "/metrics")
            .at(R"(sherwood_table_evicted_rows_total{table="t",cause="ttl"})");
  EXPECT_EQ(expired, 900);

  for (const bool live : {true, false}) {
    PushAt(table, Range(50, 5000), 100);
    rows_become(50);
    Must(client.Restore("early", {.live = live}));
    cluster.Restart(0);
    PushAt(table, Range(50, 5000), 10);
    EXPECT_EQ(
        Must(client.admin().ShrinkTable("t", {.max_age_seconds = 10 * 86400}))
            .removed_rows,
        0);
    EXPECT_EQ(Must(table.Size()), 1050);
    PushAt(table, Range(50, 5000), 11);
    rows_become(150);
  }
  EXPECT_FAILS(
      table.Push({{1}}, {{1}},
                 {.event_time = std::chrono::system_clock::time_point()}),
      kInvalidArgument, "after 1970");
}

TEST_F(CommandTest, SetsShowsAndAltersRetentionAndShrinks) {
  EXPECT_TRUE(Ends(Run("create t --dim 2 --lr 1 --dtype bfloat16 --min-count 2 "
                       "--max-rows 5000"),
                   0, "min_count=2, max_rows=5000, eviction=lru"));
  const Table table = Must(cluster_.Connect().OpenTable("t"));
  for (const size_t count : {1500, 1000, 300})
    Must(AddOne(table, Range(count)));
  EXPECT_THAT(Run("tables").output,
              testing::ContainsRegex("t +2 +bfloat16 +1,000 +500 +0 "));
  EXPECT_TRUE(Ends(Run("get t 1400"), 0, "not admitted  0.0057678223 "));
  EXPECT_TRUE(Ends(Run("shrink t --min-count 3"), 0,
                   "Removed 700 rows and 500 waiting keys"));
  EXPECT_TRUE(Ends(Run("alter t --lr 2 --max-rows 100 --eviction lfu"), 0,
                   "eviction=lfu, half_life_seconds=3600"));
  WaitUntil([&] { return Json("tables t")["evicted_rows"] == 900; });
  EXPECT_EQ(Json("tables t")["retention"]["min_count"], 2);
  EXPECT_TRUE(Ends(Run("alter t --min-count 1 --max-rows 0 --eviction none"), 0,
                   "retention     all"));
  EXPECT_TRUE(Ends(Run("create u --dim 1 --initializer constant --value 1.001"),
                   0, "float32"));
  EXPECT_TRUE(Ends(Run("get u 1 --wire-dtype bfloat16"), 0, "initial  1\n"));

  for (const auto& [flags, cause] : std::map<std::string, std::string>{
           {"shrink t", "--max-age-seconds or --min-count"},
           {"shrink t --min-count 70000", "at most 65535"},
           {"alter t --min-count 2 --admit-probability 0.5", "not both"},
           {"alter t --admit-probability 0", "above 0"},
           {"alter t --admit-probability nan", "above 0"},
           {"alter t --ttl-seconds 100000000", "ttl_seconds must be at most"},
           {"alter t --max-rows=-1", "whole number"},
           {"alter t --max-rows 5 --eviction none", "--max-rows 0"},
           {"alter t --half-life-seconds 5", "needs eviction by lfu"},
           {"create v --dim 1 --dtype float16 --high 1e5",
            "too large for float16"}})
    EXPECT_TRUE(Ends(Run(flags), 2, cause)) << flags;
  EXPECT_TRUE(Ends(Run("create t --dim 2 --lr 2 --ttl-seconds 5"), 1,
                   "dtype is bfloat16, not float32; retention is (all), not "
                   "(ttl_seconds=5)"));
  EXPECT_TRUE(Ends(Shell("sherwood-server --memory-limit 100MiB"), 2,
                   "at least 128MiB"));
  EXPECT_TRUE(
      Ends(Shell("sherwood-server --memory-limit 1GiB --request-memory 1GiB"),
           2, "at most a quarter"));
}

class MemoryLimit : public testing::Test {
 protected:
  static constexpr size_t kLimit = 192 << 20;
  static constexpr size_t kBatch = 10'000;
  static constexpr uint32_t kDim = 32;

  void SetUp() override {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
    GTEST_SKIP() << "the sanitizer's own memory would fill the limit";
#endif
  }

  size_t Resident() { return ResidentBytes(cluster_.server(0).pid()); }
  size_t Peak() { return PeakResidentBytes(cluster_.server(0).pid()); }

  const ScratchFiles files_;
  TestCluster cluster_{
      1,
      {"--memory-limit=192MiB", "--threads=16", "--metrics-listen=127.0.0.1:0"},
      files_.Path("data")};
  const Client client_ = cluster_.Connect();
};

TEST_F(MemoryLimit, NewKeysAreTurnedAwayByNameAndNothingElseIsLost) {
  const Table table = Must(client_.CreateTable(Counter("t", kDim)));
  const Table other = Must(client_.CreateTable(Counter("other")));
  uint64_t rows = 0;
  for (Key first = 0; first < 100 * kBatch; first += kBatch) {
    Receipt receipt;
    const absl::Status status = AddOne(table, Range(kBatch, first), &receipt);
    EXPECT_EQ(absl::IsResourceExhausted(status),
              !receipt.turned_away().empty());
    rows += kBatch - receipt.turned_away()["t"].size();
  }
  EXPECT_EQ(Must(table.Size()), rows);
  EXPECT_GT(rows, 400'000);

  const Keys old = Range(100), fresh = Range(100'000, 1 << 30);
  const Floats ones(size_t{100} * kDim, -1), more_ones(fresh.size(), -1);
  Receipt receipt;
  EXPECT_FAILS(
      client_.Push({{{table, old, ones}, {other, fresh, more_ones}}}, &receipt),
      kResourceExhausted, "at their memory limit, and turned away");
  EXPECT_EQ(receipt.outcome(), Outcome::kPartlyApplied);
  Keys refused = fresh;
  std::erase_if(refused,
                [taken = Dump(other)](Key key) { return taken.contains(key); });
  auto turned_away = receipt.turned_away();
  std::ranges::sort(turned_away["other"]);
  EXPECT_EQ(turned_away.size(), 1);
  EXPECT_TRUE(turned_away["other"] == refused);
  const Group group = Must(client_.JoinGroup({"g", 1}));
  EXPECT_FAILS(group.Push({{{other, fresh, more_ones}}}, &receipt),
               kResourceExhausted, "new keys");
  Must(group.Push({{{table, old, ones}}}));
  EXPECT_EQ(Scrape(MetricsAddress(cluster_.server(0)) + "/metrics")
                .at("sherwood_memory_full"),
            1);
  EXPECT_TRUE(Ends(Shell("sherwood status --servers " + cluster_.addresses()),
                   0, "full"));
  EXPECT_LT(Peak(), kLimit);

  cluster_.Restart(0);
  EXPECT_EQ(Must(table.Size()), rows);
  EXPECT_EQ(Rows(table, old), Floats(ones.size(), 3));
  EXPECT_LT(Peak(), kLimit);

  const size_t full = Resident();
  EXPECT_EQ(
      Must(client_.admin().ShrinkTable("t", {.min_count = 2})).removed_rows,
      rows - 100);
  WaitUntil([&] { return Resident() < full - (80 << 20); });
  Must(AddOne(other, fresh));
}

TEST_F(MemoryLimit, ManyWritersStreamThroughItAndADropReturnsMemory) {
  const Retention lru = {.eviction = Eviction::kLru};
  OnThreads(4, [&](Key thread) {
    const Table table = Must(cluster_.Connect().CreateTable(
        Retaining(thread % 2 == 0 ? "a" : "b", lru, kDim)));
    for (Key batch = 0; batch < 40; ++batch)
      Must(AddOne(table, Range(kBatch, (thread << 40) + batch * kBatch)));
  });
  EXPECT_LT(Peak(), kLimit);
  const TableInfo info = Must(client_.admin().DescribeTable("a"));
  EXPECT_EQ(info.rows + info.evicted_rows, 80 * kBatch);

  const size_t full = Resident();
  Must(client_.admin().DropTable("a"));
  WaitUntil([&] { return Resident() < full - info.bytes * 3 / 4; });
}

TEST_F(MemoryLimit, ManyFullTablesKeepEveryRowThroughARestart) {
  std::vector<Table> tables;
  tables.reserve(26);
  for (int i = 0; i < 26; ++i)
    tables.push_back(Must(client_.CreateTable(
        Retaining(absl::StrCat("t", i), {.eviction = Eviction::kLru}, kDim))));
  for (Key first = 0; first < 30 * kBatch; first += kBatch) {
    for (size_t i = 0; i < tables.size(); ++i)
      Must(AddOne(tables[i], Range(kBatch / (i + 1), first)));
  }
  const auto sizes = [&] {
    std::vector<uint64_t> all;
    all.reserve(tables.size());
    for (const Table& table : tables) all.push_back(Must(table.Size()));
    return all;
  };
  const std::vector<uint64_t> before = sizes();
  EXPECT_LT(before[0], 30 * kBatch) << "memory was never full";
  cluster_.Restart(0);
  std::this_thread::sleep_for(std::chrono::seconds(1));  // For the sweeper.
  EXPECT_EQ(sizes(), before);
  EXPECT_LT(Peak(), kLimit);
}

TEST_F(MemoryLimit, HoldsWithFiveHundredClientsWhoseCallsAllSucceed) {
  constexpr int kClients = 500;
  const Table table = Must(client_.CreateTable(Counter("t", kDim)));
  for (Key first = 0; AddOne(table, Range(kBatch, first)).ok();)
    first += kBatch;
  const Keys keys = Range(2000);
  std::latch connected(kClients), done(kClients);
  OnThreads(kClients, [&](int) {
    const Table own = Must(
        cluster_.Connect({.timeout = std::chrono::minutes(2)}).OpenTable("t"));
    connected.arrive_and_wait();
    EXPECT_TRUE(AddOne(own, keys).ok() && TryRows(own, keys).ok());
    done.arrive_and_wait();
  });
  EXPECT_TRUE(Rows(table, keys) == Floats(keys.size() * kDim, 1 + kClients));
  EXPECT_LT(Peak(), kLimit);
}

}  // namespace
}  // namespace sherwood
