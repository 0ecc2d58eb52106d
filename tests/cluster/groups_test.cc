// Synchronous training, through real servers.

#include <gmock/gmock.h>

#include <future>

#include "tests/support/proxy.h"
#include "tests/support/scratch_files.h"
#include "tests/support/secure_cluster.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

absl::Status AddOneIn(const Group& group, const Table& table, const Keys& keys,
                      Receipt* receipt = nullptr) {
  const Floats gradients(keys.size() * table.dim(), -1);
  return group.Push({{{table, keys, gradients}}}, receipt);
}

// The gradients depend on the rows, and worker 2's batches are often empty.
struct Lesson {
  Lesson(const Table& table, int worker, int step) {
    std::mt19937_64 random(worker * 1000 + step);
    keys.resize(worker == 2 && step % 2 == 0 ? 0 : random() % 300);
    for (Key& key : keys) key = random() % 500;
    gradients = RandomFloats(random, keys.size() * table.dim());
    const Floats rows = Rows(table, keys);
    for (size_t i = 0; i < rows.size(); ++i) gradients[i] += rows[i];
  }

  Keys keys;
  Floats gradients;
};

constexpr int kLessons = 12;

// Worker 1 leaves early.
int LessonsOf(int worker) { return worker == 1 ? kLessons / 2 : kLessons; }

Table TrainTogether(const TestCluster& cluster, const TableConfig& config,
                    Reduction reduction) {
  OnThreads(3, [&](int worker) {
    const Client client = cluster.Connect();
    const Table table = Must(client.CreateTable(config));
    const Group group = Must(
        client.JoinGroup({"job", 3, static_cast<uint32_t>(worker), reduction}));
    for (int step = 0; step < LessonsOf(worker); ++step) {
      const Lesson lesson(table, worker, step);
      Must(group.Push({{{table, lesson.keys, lesson.gradients}}}));
    }
    Must(group.Leave());
  });
  return Must(cluster.Connect().OpenTable(config.name));
}

TEST(Synchronous, MatchesOneProcessWithTheWholeBatch) {
  const TestCluster cluster(2);
  for (const Reduction reduction : {Reduction::kMean, Reduction::kSum}) {
    TableConfig config = {.name = "alone",
                          .dim = 5,
                          .optimizer = Adagrad{0.1F, 1e-6F, 1},
                          .seed = 1,
                          .retention = {.min_count = 3}};
    const Table alone = Must(cluster.Connect().CreateTable(config));
    for (int step = 0; step < kLessons; ++step) {
      Keys keys;
      Floats gradients;
      for (int worker = 0; worker < 3; ++worker) {
        if (step >= LessonsOf(worker)) continue;
        const Lesson lesson(alone, worker, step);
        keys.insert(keys.end(), lesson.keys.begin(), lesson.keys.end());
        for (const float gradient : lesson.gradients)
          gradients.push_back(reduction == Reduction::kMean ? gradient / 3
                                                            : gradient);
      }
      Must(alone.Push(keys, gradients));
    }
    config.name = "together";
    const Table together = TrainTogether(cluster, config, reduction);
    EXPECT_EQ(Must(together.Size()), Must(alone.Size()));
    EXPECT_THAT(
        Rows(together, Range(500)),
        testing::Pointwise(testing::FloatNear(1e-6F), Rows(alone, Range(500))));
  }
}

TEST(Synchronous, GivesTheSameBitsOnAnyClusterEvenWithChance) {
  const TableConfig config = {.name = "t",
                              .dim = 5,
                              .optimizer = Adam{0.01F},
                              .dtype = Dtype::kBfloat16,
                              .retention = {.admit_probability = 0.3F}};
  const TestCluster one(1, {"--slots=4"}), three(3);
  const auto rows = Dump(TrainTogether(one, config, Reduction::kMean));
  EXPECT_GT(rows.size(), 400);
  EXPECT_EQ(Dump(TrainTogether(three, config, Reduction::kMean)), rows);
}

TEST(Synchronous, StepsLargerThanTheServersMemoryForThemGoThrough) {
  const TestCluster cluster(1, {"--request-memory=8MiB"});
  const Keys keys = Range(20'000);
  OnThreads(4, [&](uint32_t worker) {
    const Client client = cluster.Connect();
    const Table table = Must(client.CreateTable(Counter("t", 256)));
    const Group group = Must(client.JoinGroup({"job", 4, worker}));
    // The others' pieces fill the server first.
    if (worker == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
    Must(AddOneIn(group, table, keys));
    EXPECT_TRUE(Rows(table, keys) == Floats(keys.size() * 256, 1));
  });
}

TEST(Synchronous, EachStepAppliesOnceThroughKillsAndBrokenConnections) {
  const ScratchFiles files;
  TestCluster cluster(2, {}, files.Path("data"));
  Proxy proxy(cluster.server(1).address());
  const Keys keys = Range(2000);
  const Table seen = Must(cluster.Connect().CreateTable(Counter("t")));
  std::atomic<int> done = 0, kills = 0;
  std::jthread workers([&] {
    OnThreads(3, [&](uint32_t worker) {
      const Client client = Must(
          Client::Connect(cluster.server(0).address() + "," + proxy.address()));
      const Table table = Must(client.OpenTable("t"));
      const Group group =
          Must(client.JoinGroup({"job", 3, worker, Reduction::kSum}));
      proxy.break_one_in = 15;
      const int steps = worker == 2 ? 10 : 60;
      for (int step = 1; step <= steps; ++step) {
        WaitUntil([&] { return kills >= (step - 5) / 10; });
        Must(AddOneIn(group, table, keys));
        ASSERT_EQ(
            Rows(table, keys),
            Floats(2000, static_cast<float>(2 * step + std::min(step, 10))));
        if (worker == 0) done = step;
      }
      Must(group.Leave());
    });
  });
  for (; kills < 5; ++kills) {
    WaitUntil([&] { return done > kills * 10 + 3; });
    cluster.Restart(kills % 2);
  }
  workers.join();
  EXPECT_EQ(Rows(seen, keys), Floats(2000, 130));
}

class TwoWorkers : public testing::Test {
 protected:
  std::pair<Group, Group> Join(const Client& client) {
    auto second = std::async(std::launch::async,
                             [&] { return patient_.JoinGroup({"job", 2, 1}); });
    const Group first = Must(client.JoinGroup({"job", 2, 0}));
    return {first, Must(second.get())};
  }

  double Metric(uint32_t shard, const char* name) {
    return Scrape(MetricsAddress(cluster_.server(shard)) + "/metrics").at(name);
  }

  Ran Groups() {
    return Shell("sherwood groups --servers " + cluster_.addresses());
  }

  TestCluster cluster_{2, {"--metrics-listen=127.0.0.1:0"}};
  const Client patient_ = cluster_.Connect();
  const Table table_ = Must(patient_.CreateTable(Counter("t")));
  const Keys keys_ = Range(100);
};

TEST_F(TwoWorkers, TimeoutsNameWhoIsMissingAndARestartedJobStartsAnew) {
  const Client hasty = cluster_.Connect({.timeout = std::chrono::seconds(3)});
  EXPECT_FAILS(hasty.JoinGroup({"other", 3, 1}), kDeadlineExceeded,
               "waiting for workers 0, 2 to join");
  const auto [first, second] = Join(hasty);
  Receipt receipt;
  const Table table = Must(hasty.OpenTable("t"));
  EXPECT_FAILS(AddOneIn(first, table, keys_, &receipt), kDeadlineExceeded,
               "step 1 timed out waiting for worker 1");
  EXPECT_EQ(receipt.outcome(), Outcome::kNotApplied);
  EXPECT_FAILS(AddOneIn(first, table, keys_), kFailedPrecondition,
               "join again");
  EXPECT_FAILS(AddOneIn(second, table_, keys_), kDeadlineExceeded, "broken");
  EXPECT_TRUE(Ends(Groups(), 0, "timed out waiting for worker 1"));
  EXPECT_EQ(Metric(1, "sherwood_group_breaks_total"), 1);

  const auto again = Join(patient_);
  auto push = std::async(std::launch::async,
                         [&] { return AddOneIn(again.first, table_, keys_); });
  WaitUntil([&] { return Ends(Groups(), 0, "1  waiting for worker 1"); });
  WaitUntil([&] { return Metric(0, "sherwood_group_missing_workers") == 1; });
  EXPECT_FAILS(again.second.Push({{{table_, {{1}}, {{NAN}}}}}),
               kInvalidArgument, "NaN");
  Must(again.second.Push({}));
  Must(push.get());
  EXPECT_EQ(Rows(table_, keys_), Floats(100, 0.5F));
  EXPECT_EQ(Metric(1, "sherwood_group_steps_total"), 1);
  Must(again.first.Leave());
  EXPECT_FAILS(again.first.Push({}), kFailedPrecondition, "has left");
  Must(again.second.Leave());
  EXPECT_TRUE(Ends(Groups(), 0, "There are no groups."));
}

TEST(Synchronous, WorkersMayShareAClientAndHaveManyTablesAndSlots) {
  const TestCluster cluster(1, {"--slots=4096", "--request-memory=8MiB"});
  const Client client = cluster.Connect();
  const Keys keys = {1};
  const Floats gradient = {-1};
  std::vector<PushBatch> batches;
  while (batches.size() < 20)
    batches.push_back(
        {Must(client.CreateTable(Counter(absl::StrCat("t", batches.size())))),
         keys, gradient});
  OnThreads(20, [&](uint32_t worker) {
    Must(Must(client.JoinGroup({"job", 20, worker, Reduction::kSum}))
             .Push(batches));
  });
  EXPECT_EQ(Rows(batches[19].table, keys)[0], 20);
}

TEST_F(TwoWorkers, ANewGenerationEndsTheLastOnEveryShardAtOnce) {
  const Group old = Must(patient_.JoinGroup({"job", 1}));
  auto first = std::async(std::launch::async,
                          [&] { return patient_.JoinGroup({"job", 2, 0}); });
  WaitUntil([&] { return Ends(Groups(), 0, "forming, waiting for worker 1"); });
  Must(patient_.JoinGroup({"job", 2, 1}));
  Must(first.get());
  EXPECT_FAILS(AddOneIn(old, table_, keys_), kAborted, "newer generation");
  EXPECT_EQ(Must(table_.Size()), 0);
}

TEST(Synchronous, BadGroupsAndOversizedStepsAreRefused) {
  const TestCluster cluster(1, {"--slots=1"});
  const Client client = cluster.Connect();
  EXPECT_FAILS(client.JoinGroup({"a b", 1}), kInvalidArgument, "group name");
  EXPECT_FAILS(client.JoinGroup({"g", 0}), kInvalidArgument, "from 1 to 4096");
  const Group group = Must(client.JoinGroup({"g", 1}));
  const Table table = Must(client.CreateTable(Counter("t", 4096)));
  EXPECT_FAILS(AddOneIn(group, table, Range(1100)), kInvalidArgument,
               "16 MiB for each slot");
  Must(AddOneIn(group, table, Range(1000)));
}

}  // namespace
}  // namespace sherwood
