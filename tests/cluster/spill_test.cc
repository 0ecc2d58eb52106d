// Real servers with the least memory, whose table is several times as large.

#include "os/resident_bytes.h"
#include "tests/support/elastic_cluster.h"
#include "tests/support/test_follower.h"

namespace sherwood {
namespace {

constexpr size_t kSpillLimitBytes = 128 << 20;

// What a table of counters should hold. Each weight starts at a number that
// tells its key and column, and each push adds 1.
struct SpillLedger {
  static constexpr uint32_t kDim = 1024;
  static constexpr Key kBatch = 500;

  explicit SpillLedger(Key keys) : pushes(keys) {}

  static TableConfig Config() {
    TableConfig config = Counter("t", kDim);
    config.spill = true;
    return config;
  }

  Floats RowOf(Key key) const {
    Floats row(kDim);
    std::iota(row.begin(), row.end(), static_cast<float>(key + pushes[key]));
    return row;
  }

  Table Fill(const Client& client) const {
    Table table = Must(client.CreateTable(Config()));
    for (Key first = 0; first < pushes.size(); first += kBatch) {
      Floats rows;
      for (const Key key : Range(kBatch, first))
        std::ranges::copy(RowOf(key), std::back_inserter(rows));
      Must(table.Assign(Range(kBatch, first), rows));
    }
    return table;
  }

  // Returns some keys, and counts a push of them.
  Keys Draw(std::mt19937_64& random) {
    Keys keys(kBatch);
    for (Key& key : keys) ++pushes[key = random() % pushes.size()];
    return keys;
  }

  testing::AssertionResult Matches(const Table& table) const {
    Keys right;
    Must(table.Scan([&](const ScanPage& page) {
      for (size_t i = 0; i < page.keys.size(); ++i) {
        const Key key = page.keys[i];
        if (key < pushes.size() &&
            std::ranges::equal(page.rows.subspan(i * kDim, kDim), RowOf(key)))
          right.push_back(key);
      }
      return true;
    }));
    std::ranges::sort(right);
    if (right == Range(pushes.size()) && Must(table.Size()) == right.size())
      return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << right.size() << " of " << pushes.size() << " rows are right";
  }

  std::vector<std::atomic<uint32_t>> pushes;
};

uint64_t ColdRowsOf(const Client& client) {
  return Must(client.admin().ListTables()).at(0).cold_rows;
}

class SpillInFullMemory : public testing::Test {
 protected:
  ~SpillInFullMemory() override { ExpectWithinLimit(); }

  void ExpectWithinLimit() const {
    EXPECT_THAT(PeakResidentBytes(cluster_.server(0).pid()),
                testing::AllOf(testing::Gt(0U), testing::Le(kSpillLimitBytes)));
  }

  void Kill() {
    ExpectWithinLimit();
    cluster_.Restart(0);
  }

  const ScratchFiles files_;
  TestCluster cluster_{
      1,
      {absl::StrCat("--memory-limit=", kSpillLimitBytes), "--log-limit=64MiB",
       "--slots=16", "--checkpoint-dir=" + files_.Path("saves")},
      files_.folder()};
  const Client client_ = cluster_.Connect({.timeout = std::chrono::minutes(2)});
};

// It goes on until cleaning has removed some of the first files.
TEST_F(SpillInFullMemory, KillsLoseNoPushAndRepeatNone) {
  SpillLedger ledger(80'000);
  const Table table = ledger.Fill(client_);
  const std::filesystem::directory_iterator cold(files_.Path("shard-0/cold"));
  const std::vector<std::filesystem::path> first_files(begin(cold), end(cold));
  const auto is_gone = [](const auto& path) { return !exists(path); };

  std::atomic<int> pushes = 0;
  {
    const auto work = [&](const std::stop_token& stop, uint64_t seed) {
      for (std::mt19937_64 random(seed); !stop.stop_requested(); ++pushes) {
        const absl::Status pushed = AddOne(table, ledger.Draw(random));
        ASSERT_TRUE(pushed.ok()) << pushed;
      }
    };
    const std::jthread workers[] = {std::jthread(work, 1),
                                    std::jthread(work, 2)};
    std::mt19937_64 random(1);
    for (int kills = 0;
         kills < 6 || std::ranges::count_if(first_files, is_gone) < 8;
         ++kills) {
      ASSERT_LT(kills, 100);
      const int moment = pushes + 5 + static_cast<int>(random() % 30);
      WaitUntil([&] { return pushes >= moment; });
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
      Kill();
    }
  }
  Kill();
  EXPECT_GT(ColdRowsOf(client_), 60'000);
  EXPECT_TRUE(ledger.Matches(table));
}

TEST_F(SpillInFullMemory, ACopyAndEachKindOfRestoreHaveEveryRow) {
  SpillLedger ledger(70'000);
  const Table table = ledger.Fill(client_);
  std::mt19937_64 random(1);
  const PendingSave save = Must(client_.BeginSave("base"));
  for (int i = 0; i < 5; ++i) Must(AddOne(table, ledger.Draw(random)));
  Must(save.Wait());
  EXPECT_LT(Must(client_.Save("more", {.incremental = true})).bytes, 16 << 20);

  Must(client_.admin().CopyTable("t", "u"));
  EXPECT_TRUE(ledger.Matches(Must(client_.OpenTable("u"))));
  Must(client_.admin().DropTable("u"));
  for (const bool live : {true, false}) {
    Must(AddOne(table, Range(1000, 69'500)));
    Must(client_.Restore("more", {.live = live}));
    if (!live) Kill();
    EXPECT_TRUE(ledger.Matches(table));
  }
}

TEST_F(SpillInFullMemory, AGroupsStepsReachAFollowerAndAnExport) {
  SpillLedger ledger(35'000);
  const Table table = ledger.Fill(client_);
  const TestFollower follower("--follow=" + cluster_.addresses());
  OnThreads(2, [&](uint32_t worker) {
    const Client client = cluster_.Connect();
    const Table own = Must(client.OpenTable("t"));
    const Group group =
        Must(client.JoinGroup({"job", 2, worker, Reduction::kSum}));
    const Floats gradients(ledger.kBatch * ledger.kDim, -1);
    std::mt19937_64 random(worker);
    for (int step = 0; step < 8; ++step)
      Must(group.Push({{{own, ledger.Draw(random), gradients}}}));
    Must(group.Leave());
  });
  EXPECT_TRUE(ledger.Matches(table));
  const Table followed = Must(follower.Connect().OpenTable("t"));
  WaitUntil([&] { return bool{ledger.Matches(followed)}; });

  const std::string file = files_.Path("t.npy");
  const TestCluster other(1);
  Must(other.Connect().CreateTable(Counter("t", ledger.kDim)));
  EXPECT_TRUE(Ends(
      Shell("sherwood --servers " + cluster_.addresses() + " export t " + file),
      0, "35,000"));
  EXPECT_TRUE(Ends(
      Shell("sherwood --servers " + other.addresses() + " import t " + file), 0,
      "35,000"));
  EXPECT_TRUE(ledger.Matches(Must(other.Connect().OpenTable("t"))));
}

TEST_F(SpillInFullMemory, TurningSpillOffAndOnLosesNoRow) {
  SpillLedger ledger(30'000);
  const Table table = ledger.Fill(client_);
  const Admin admin = client_.admin();
  std::mt19937_64 random(1);
  const Keys more = Range(2000, 1 << 20);
  Must(admin.SetSpill("t", false));
  EXPECT_FAILS(AddOne(table, more), kResourceExhausted, "");
  Must(AddOne(table, ledger.Draw(random)));
  Kill();
  Must(admin.SetSpill("t", true));
  Must(AddOne(table, more));
  Must(table.Erase(more));
  EXPECT_TRUE(ledger.Matches(table));

  // The rest then fit memory.
  Must(admin.SetSpill("t", false));
  Must(table.Erase(Range(25'000, 5000)));
  WaitUntil([&] { return ColdRowsOf(client_) == 0; });
  SpillLedger rest(5000);
  for (const Key key : Range(5000)) rest.pushes[key] += ledger.pushes[key];
  EXPECT_TRUE(rest.Matches(table));
}

TEST(SalvageInFullMemory, ItHasTheColdRowsAndChangesNoFile) {
  ElasticCluster cluster(
      {.servers = 1,
       .replicas = 1,
       .flags = {absl::StrCat("--memory-limit=", kSpillLimitBytes),
                 "--log-limit=32MiB"}});
  SpillLedger ledger(30'000);
  const Table table = ledger.Fill(cluster.Connect());
  std::mt19937_64 random(1);
  for (int i = 0; i < 5; ++i) Must(AddOne(table, ledger.Draw(random)));
  cluster.Stop(0, SIGKILL);

  const ScratchFiles saves;
  const std::string list =
      "find " + cluster.data_dir(0) + " -printf '%p %s %m %C@\\n'";
  const std::string before = Shell(list).output;
  EXPECT_TRUE(Ends(Shell("sherwood salvage " + saves.Path("all") + " " +
                         cluster.data_dir(0)),
                   0, "30,000 rows"));
  EXPECT_TRUE(Ends(Shell(list), 0, "/cold/rows-"));
  EXPECT_EQ(Shell(list).output, before);
  const TestCluster fixed(2, {"--checkpoint-dir=" + saves.folder()});
  Must(fixed.Connect().Restore("all"));
  EXPECT_TRUE(ledger.Matches(Must(fixed.Connect().OpenTable("t"))));
}

}  // namespace
}  // namespace sherwood
