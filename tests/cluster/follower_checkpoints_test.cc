// Real followers of a folder of checkpoints, and the commands that pin one.

#include <sys/stat.h>

#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"
#include "tests/support/test_follower.h"

namespace sherwood {
namespace {

class FollowerOfCheckpoints : public testing::Test {
 protected:
  // Waits until each shard serves that checkpoint, and has that trouble.
  static void AwaitServing(const TestCluster& follower, const std::string& name,
                           const std::string& trouble = "") {
    WaitUntil([&] {
      return std::ranges::all_of(
          Must(DescribeServers(follower.addresses())),
          [&](const ServerInfo& server) {
            return server.follower && server.follower->checkpoint == name &&
                   server.follower->trouble.empty() == trouble.empty() &&
                   server.follower->trouble.find(trouble) != std::string::npos;
          });
    });
  }

  Table Trained(const TableConfig& config, size_t rows) {
    const Table table = Must(trainer_.CreateTable(config));
    Must(table.Push(Range(rows), RandomFloats(random_, rows * config.dim)));
    return table;
  }

  std::mt19937_64 random_{1};
  const ScratchFiles files_;
  const std::string saves_ = files_.Path("saves");
  const std::string source_ = "--follow-checkpoints=" + saves_;
  const TestCluster cluster_{2,
                             {"--checkpoint-dir=" + saves_,
                              "--checkpoint-dir-on-demand", "--slots=16"}};
  const Client trainer_ = cluster_.Connect();
};

TEST_F(FollowerOfCheckpoints, NoPullMixesVersionsOfAnyTable) {
  const Keys keys = Range(2000);
  const Table one = Must(trainer_.CreateTable(Counter("one", 2)));
  const Table two = Must(trainer_.CreateTable(Counter("two", 2)));
  const auto save = [&](const std::string& name, bool incremental) {
    for (const Table& table : {one, two}) Must(AddOne(table, keys));
    Must(trainer_.Save(name, {.incremental = incremental}));
  };
  save("1", false);
  const TestFollower follower(source_);
  AwaitServing(follower, "1");
  const Client client = follower.Connect();
  std::atomic<float> version = 0;
  const std::jthread reader([&](const std::stop_token& stop) {
    Floats rows(4 * keys.size());
    const std::vector<PullBatch> batches = {
        {Must(client.OpenTable("one")), keys, std::span(rows).first(4000)},
        {Must(client.OpenTable("two")), keys, std::span(rows).last(4000)}};
    while (!stop.stop_requested()) {
      ASSERT_EQ(client.Pull(batches), absl::OkStatus());
      ASSERT_EQ(std::ranges::count(rows, rows[0]), rows.size());
      version = rows[0];
    }
  });
  const auto await = [&](float wanted) {
    WaitUntil([&] { return version == wanted || HasFailure(); });
  };
  await(1);
  save("2", true);
  await(2);
  save("3", false);
  await(3);
  EXPECT_TRUE(Ends(Shell("sherwood rollback " + saves_), 0, "Pinned '2'"));
  await(2);
  save("4", true);
  EXPECT_TRUE(Ends(Shell("sherwood unpin " + saves_), 0, "Unpinned"));
  await(4);
}

TEST_F(FollowerOfCheckpoints, ItEqualsItsSourceWithOtherShardsAndSlots) {
  const TestFollower finer(source_, 3, {"--slots=64"});
  const TestFollower coarser(source_, 1, {"--slots=2"});
  AwaitServing(finer, "", saves_);
  EXPECT_FALSE(std::filesystem::exists(saves_));
  const auto expect_equal = [&](const std::string& name) {
    const auto expected = TablesOf(trainer_);
    for (const TestFollower* follower : {&finer, &coarser}) {
      AwaitServing(*follower, name);
      EXPECT_TRUE(TablesOf(follower->Connect()) == expected) << name;
    }
  };
  const Table adam = Trained({"adam", 40, Adam()}, 1000);
  const Table halves =
      Trained({.name = "halves", .dim = 3, .dtype = Dtype::kBfloat16}, 1000);
  const Table picky =
      Trained({.name = "picky", .dim = 2, .retention = {.min_count = 2}}, 500);
  Must(AddOne(picky, Range(200)));
  Trained({"dropped", 1}, 10);
  Must(trainer_.Save("base"));
  expect_equal("base");

  Must(adam.Erase(Range(100)));
  Must(AddOne(halves, Range(100, 950)));
  // These have rows in the base, and are waiting again in the increment.
  Must(picky.Erase(Range(50)));
  Must(AddOne(picky, Range(50)));
  Must(trainer_.Save("first", {.incremental = true}));
  Must(trainer_.admin().DropTable("dropped"));
  Trained({"added", 1}, 10);
  Must(AddOne(adam, Range(10)));
  Must(trainer_.Save("second", {.incremental = true}));
  expect_equal("second");

  // Jobs that share the cluster save only their own tables.
  for (const Table& table : {adam, halves}) Must(AddOne(table, Range(10, 500)));
  Must(trainer_.Save("job-a", {.tables = {"adam"}}));
  Must(trainer_.Save("job-b", {.tables = {"halves"}, .incremental = true}));
  expect_equal("job-b");
}

TEST_F(FollowerOfCheckpoints, ADamagedCheckpointLeavesTheLastInService) {
  const Table table = Trained({"t", 8}, 1000);
  Must(trainer_.Save("good"));
  const auto good = TablesOf(trainer_);
  Must(AddOne(table, Range(1000)));
  Must(trainer_.Save("bad"));
  std::filesystem::rename(saves_ + "/bad", files_.Path("bad"));
  for (const auto& file :
       std::filesystem::directory_iterator(files_.Path("bad"))) {
    if (file.path().string().ends_with("-1"))
      std::fstream(file.path(), std::ios::in | std::ios::out).seekp(100)
          << "scribble";
  }
  TestFollower follower(source_);
  AwaitServing(follower, "good");
  std::filesystem::rename(files_.Path("bad"), saves_ + "/bad");
  AwaitServing(follower, "good", "cannot load checkpoint 'bad'");
  EXPECT_TRUE(TablesOf(follower.Connect()) == good);
  follower.Restart(0);
  AwaitServing(follower, "good", "cannot load checkpoint 'bad'");
  Must(trainer_.Save("next"));
  AwaitServing(follower, "next");
}

TEST_F(FollowerOfCheckpoints, APinOutlastsRestartsAndAServersOwnWins) {
  EXPECT_TRUE(Ends(Shell("sherwood unpin " + saves_), 4, saves_));
  Trained({"t", 2}, 10);
  Trained({"other", 2}, 10);
  for (const char* name : {"c", "b", "a"}) Must(trainer_.Save(name));
  std::filesystem::create_directory_symlink("b", saves_ + "/link");
  EXPECT_TRUE(Ends(Shell("sherwood pin " + saves_ + "/typo"), 4, "typo"));
  EXPECT_TRUE(Ends(Shell("sherwood pin " + saves_ + "/link"), 0, "Pinned 'b'"));
  EXPECT_TRUE(Ends(Shell("sherwood checkpoints --folder " + saves_), 0,
                   "pinned to 'b'"));
  EXPECT_FAILS(trainer_.admin().DeleteCheckpoint("b"), kFailedPrecondition,
               "is pinned");
  EXPECT_FAILS(trainer_.Save("b", {.overwrite = true}), kFailedPrecondition,
               "is pinned");
  AwaitServing(TestFollower(source_), "b");

  EXPECT_TRUE(Ends(Shell("sherwood rollback " + saves_), 0, "Pinned 'c'"));
  EXPECT_TRUE(Ends(Shell("sherwood rollback " + saves_), 1, "before 'c'"));
  AwaitServing(TestFollower(source_), "c");
  const TestFollower own(source_, 1, {"--pin=b", "--tables=t"});
  AwaitServing(own, "b");
  EXPECT_EQ(TablesOf(own.Connect()).size(), 1);
  AwaitServing(TestFollower(source_, 1, {"--pin=typo"}), "", "'typo'");
  AwaitServing(TestFollower(source_, 1, {"--tables=t,typo"}), "",
               "table 'typo'");
}

TEST_F(FollowerOfCheckpoints, AFolderThatHangsIsTrouble) {
  Trained({"t", 2}, 10);
  Must(trainer_.Save("first"));
  const TestFollower follower(source_);
  AwaitServing(follower, "first");
  EXPECT_TRUE(
      Ends(Shell("sherwood unpin " + saves_ + "/first"), 4, "no checkpoint"));
  std::filesystem::create_directory(saves_ + "/hung");
  ASSERT_EQ(mkfifo((saves_ + "/hung/manifest").c_str(), 0600), 0);
  AwaitServing(follower, "first", "no progress");
  EXPECT_EQ(Must(Must(follower.Connect().OpenTable("t")).Size()), 10);
  follower.server(0).Stop(SIGKILL);
}

TEST_F(FollowerOfCheckpoints, TheScheduleKeepsAPinnedCheckpoint) {
  const TestCluster cluster(
      1, {"--checkpoint-dir=" + saves_, "--checkpoint-seconds=1",
          "--keep-checkpoints=1"});
  const Client client = cluster.Connect();
  Must(client.CreateTable(Counter("t")));
  const auto complete = [&] {
    std::vector<std::string> names;
    for (const CheckpointInfo& info : Must(client.admin().ListCheckpoints()))
      if (info.status.ok()) names.push_back(info.name);
    return names;
  };
  std::vector<std::string> names;
  WaitUntil([&] {
    names = complete();
    return !names.empty() &&
           Shell("sherwood pin " + saves_ + "/" + names.back()).exit_code == 0;
  });
  const std::string pinned = names.back();
  WaitUntil(
      [&] { return !(names = complete()).empty() && names.back() > pinned; });
  WaitUntil([&] { return std::ranges::count(complete(), names.back()) == 0; });
  EXPECT_THAT(complete(), testing::Contains(pinned));
}

TEST_F(FollowerOfCheckpoints, ItServesFormatVersion1) {
  const std::string folder = SHERWOOD_FIXTURES "/v1/checkpoints";
  const TestFollower follower("--follow-checkpoints=" + folder, 2);
  std::filesystem::copy(folder, saves_,
                        std::filesystem::copy_options::recursive);
  Must(trainer_.Restore("increment"));
  AwaitServing(follower, "increment");
  const auto served = TablesOf(follower.Connect());
  EXPECT_EQ(served.size(), 7);
  EXPECT_TRUE(served == TablesOf(trainer_));
}

}  // namespace
}  // namespace sherwood
