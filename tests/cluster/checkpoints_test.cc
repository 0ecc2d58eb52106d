#include <sys/resource.h>

#include <future>

#include "sherwood/v1/checkpoints.pb.h"
#include "tests/support/proxy.h"
#include "tests/support/raw_call.h"
#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

class CheckpointsTest : public testing::Test {
 protected:
  std::vector<std::string> Flags(int slots = 256) const {
    return {"--checkpoint-dir=" + files_.Path("saves"),
            absl::StrCat("--slots=", slots)};
  }

  const ScratchFiles files_;
  TestCluster cluster_{2, Flags()};
  const Client client_ = cluster_.Connect();
  const Table table_ = Must(client_.CreateTable(Counter("t")));
};

// Each step's gradient depends on the rows that it pulls.
void Train(const Client& client, int first_step, int end_step) {
  const Optimizer optimizers[] = {Sgd(), Adagrad(), RowwiseAdagrad(), Adam(),
                                  Ftrl()};
  for (const Optimizer& optimizer : optimizers) {
    const Table table = Must(client.CreateTable(
        {absl::StrCat("m", optimizer.index()),
         optimizer.index() == 3 ? 20U : 3U, optimizer, Normal{0, 1}}));
    for (int step = first_step; step < end_step; ++step) {
      std::mt19937_64 random(step);
      Keys keys(200);
      for (Key& key : keys) key = random() % 500 - 2;
      Floats gradients = Rows(table, keys);
      for (float& gradient : gradients) gradient -= 0.5F;
      Must(table.Push(keys, gradients));
      Must(table.Erase(std::span(keys).first(5)));
    }
  }
}

TEST_F(CheckpointsTest, AnAttachmentComesAndGoesWithItsCheckpoint) {
  const auto files = [&] {
    const std::filesystem::directory_iterator list(files_.Path("saves/a"));
    return std::set<std::filesystem::path>(begin(list), end(list));
  };
  const auto verify = [&] {
    return Shell("sherwood verify " + files_.Path("saves/a"));
  };
  std::mt19937_64 random(1);
  for (const size_t size : {size_t{1}, 2 * kAttachedPieceBytes, size_t{0},
                            kAttachedPieceBytes + 5}) {
    std::string bytes(size, 0);
    for (char& byte : bytes) byte = static_cast<char>(random());
    const CheckpointInfo info =
        Must(client_.Save("a", {.overwrite = true, .attachment = bytes}));
    EXPECT_GT(info.bytes, size);
    EXPECT_TRUE(Must(client_.admin().ReadAttachment("a")) == bytes);
    EXPECT_EQ(files().size(),
              3 + (size + kAttachedPieceBytes - 1) / kAttachedPieceBytes);
  }
  EXPECT_TRUE(Ends(verify(), 0, "Verified"));

  const std::filesystem::path last = *files().rbegin();
  std::filesystem::resize_file(last, std::filesystem::file_size(last) - 1);
  EXPECT_FAILS(client_.admin().ReadAttachment("a"), kDataLoss, "attached-1");
  EXPECT_TRUE(Ends(verify(), 1, "attached-1"));
  std::filesystem::remove(last);
  EXPECT_FAILS(Must(client_.admin().ListCheckpoints())[0].status, kDataLoss,
               "attached-1 is missing");
  Must(client_.admin().DeleteCheckpoint("a"));
  EXPECT_FAILS(client_.admin().ReadAttachment("a"), kNotFound, "no checkpoint");
}

TEST_F(CheckpointsTest, ASaveWhoseAttachmentNeverComesLeavesTheOldOne) {
  Must(client_.Save("a", {.attachment = "old"}));
  v1::SavePlan plan;
  plan.mutable_checkpoint()->set_name("a");
  plan.mutable_checkpoint()->set_id(7);
  plan.set_overwrite(true);
  plan.set_attached_bytes(3);
  const auto channels = Must(internal::OpenChannels(cluster_.addresses(), {}));
  plan.add_tables()->set_id(TableIdOn(*channels[0], "t"));
  for (const auto& channel : channels)
    Must(SendRaw(*channel, method::kBeginSave, Encode(plan)));
  WaitUntil([&] {
    return Fails(
        SendRaw(*channels[0], method::kPublishSave, Encode(plan.checkpoint()))
            .status(),
        absl::StatusCode::kNotFound, "attached-0 is missing");
  });
  EXPECT_EQ(Must(client_.admin().ReadAttachment("a")), "old");
}

TEST_F(CheckpointsTest, TrainingMovedToOtherShardsEqualsUninterruptedTraining) {
  Train(client_, 0, 4);
  Must(client_.Save("step-4"));
  Train(client_, 4, 6);
  Must(client_.Save("step-6", {.incremental = true,
                               .metadata = {{"step", "6"}, {"raw", "\xff"}}}));
  Train(client_, 6, 12);

  const TestCluster three(3, Flags(64));
  const CheckpointInfo info = Must(three.Connect().Restore("step-6"));
  EXPECT_EQ(info.metadata.at("raw"), "\xff");
  EXPECT_EQ(info.tables[0].base, "step-4");
  Train(three.Connect(), 6, 9);
  EXPECT_EQ(Must(three.Connect().Save("step-9", {.incremental = true}))
                .tables[0]
                .base,
            "step-6");

  const TestCluster one(1, Flags(1024));
  Must(one.Connect().Restore("step-9"));
  Train(one.Connect(), 9, 12);
  for (const TableInfo& table : Must(client_.admin().ListTables())) {
    const Table moved = Must(one.Connect().OpenTable(table.config.name));
    EXPECT_TRUE(moved.config() == table.config);
    EXPECT_TRUE(Dump(moved) == Dump(Must(client_.OpenTable(table.config.name))))
        << table.config.name;
  }
}

TEST_F(CheckpointsTest,
       ASaveHoldsWhatWasAcknowledgedBeforeAndNothingIssuedAfter) {
  const Keys keys = Range(20'000);
  std::atomic<int> issued = 0, acknowledged = 0;
  const Table other = Must(cluster_.Connect().OpenTable("t"));
  std::vector<std::pair<int, int>> bounds;
  {
    const std::jthread pusher([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++acknowledged) {
        ++issued;
        Must(AddOne(other, keys));
      }
    });
    while (bounds.size() < 4) {
      const int least = acknowledged;
      const PendingSave save = Must(client_.BeginSave(
          std::to_string(bounds.size()), {.incremental = true}));
      bounds.emplace_back(least, issued);
      Must(save.Wait());
      WaitUntil([&] { return acknowledged > bounds.back().second; });
    }
  }
  for (size_t i = 0; i < bounds.size(); ++i) {
    Must(client_.Restore(std::to_string(i)));
    const auto [least, most] = std::ranges::minmax(Rows(table_, keys));
    EXPECT_GE(least, bounds[i].first);
    EXPECT_LE(most, bounds[i].second);
  }
}

TEST_F(CheckpointsTest, ASaveFlushesAndNeedsNobodyToWait) {
  for (int i = 0; i < 20; ++i)
    client_.PushAsync({{{table_, Range(100), Floats(100, -1)}}});
  Must(client_.BeginSave("a"));
  WaitUntil(
      [&] { return Must(client_.admin().ListCheckpoints())[0].status.ok(); });
  WaitUntil([&] {
    return Fails(client_.Save("a"), absl::StatusCode::kAlreadyExists,
                 "'a' exists");
  });
  Must(AddOne(table_, Range(200)));
  WaitUntil([&] { return client_.Restore("a").ok(); });
  EXPECT_EQ(Rows(table_, Range(100)), Floats(100, 20));
  EXPECT_EQ(Must(table_.Size()), 100);

  client_.PushAsync({{{table_, Keys{1}, Floats{NAN}}}});
  EXPECT_FAILS(client_.Save("b"), kInvalidArgument,
               "not saving, since a push failed");
}

TEST_F(CheckpointsTest, ARestoreLeavesOtherTablesAloneAndOtherClientsGoOn) {
  const Table other = Must(client_.CreateTable(Counter("other")));
  const Client second = cluster_.Connect();
  const Table pushes = Must(second.OpenTable("t"));
  const Table pulls = Must(cluster_.Connect().OpenTable("t"));
  const Table counts = Must(cluster_.Connect().OpenTable("t"));
  Must(AddOne(pushes, Range(50)));
  uint64_t done = 0, total = 1;
  const OnProgress note = [&](uint64_t now_done, uint64_t now_total) {
    std::tie(done, total) = std::pair(now_done, now_total);
  };
  Must(client_.Save("a", {}, note));
  EXPECT_EQ(done, total);
  for (const Table& table : {pushes, other}) Must(AddOne(table, Range(60)));
  Must(client_.Restore("a", {.tables = {"t"}}, note));
  EXPECT_EQ(done, total);
  EXPECT_EQ(Must(counts.Size()), 50);
  EXPECT_EQ(Rows(pulls, Range(50)), Floats(50, 1));
  Must(AddOne(pushes, Range(50)));
  EXPECT_EQ(Rows(table_, Range(50)), Floats(50, 2));
  EXPECT_EQ(Must(other.Size()), 60);

  EXPECT_FAILS(client_.Restore("a", {.tables = {"t", "absent"}}), kNotFound,
               "has no table 'absent'");
  EXPECT_FAILS(client_.Restore("b"), kNotFound, "no checkpoint 'b'");
  EXPECT_FAILS(client_.Save("../b"), kInvalidArgument, "not a checkpoint name");
  EXPECT_FAILS(client_.Save("b", {.tables = {"absent"}}), kNotFound,
               "no table 'absent'");
  EXPECT_FAILS(
      client_.Save("b", {.metadata = {{"m", std::string(70'000, 'x')}}}),
      kInvalidArgument, "limit");
  EXPECT_EQ(Rows(table_, {0})[0], 2);
}

TEST_F(CheckpointsTest, AWriteFromBeforeARestoreIsAborted) {
  Must(client_.Save("empty"));
  Proxy proxy(cluster_.server(1).address());
  const Table behind = Must(
      Must(Client::Connect(cluster_.server(0).address() + "," + proxy.address(),
                           {.timeout = std::chrono::milliseconds(1500)}))
          .OpenTable("t"));
  const Keys keys = {cluster_.KeyOn(1)};
  Receipt receipt;
  proxy.swallow_replies = true;
  EXPECT_FAILS(AddOne(behind, keys, &receipt), kDeadlineExceeded, "unknown");
  Must(client_.Restore("empty"));
  proxy.swallow_replies = false;
  proxy.break_now = true;
  WaitUntil([&] { return !proxy.break_now; });
  EXPECT_FAILS(receipt.Resume(), kAborted, "restored");
  EXPECT_EQ(Must(table_.Size()), 0);
  Must(AddOne(behind, keys));
}

TEST_F(CheckpointsTest, ARestoreMendsAClusterThatHasLostAShard) {
  Must(AddOne(table_, Range(100)));
  Must(client_.Save("a"));
  for (const uint32_t shard : {0, 1}) {
    Must(AddOne(table_, Range(100)));
    cluster_.Restart(shard);
    EXPECT_FAILS(client_.Save("b"), kDataLoss, "restarted");
    Must(client_.Restore("a"));
    EXPECT_EQ(Rows(table_, Range(100)), Floats(100, 1));
  }
}

TEST_F(CheckpointsTest, AServingClusterFollowsIncrementsWhilePullsGoOn) {
  const Table trained = Must(client_.CreateTable({"w", 1, Adam()}));
  const Keys keys = Range(5000);
  Must(trained.Assign(keys, Floats(keys.size(), 1)));
  Must(client_.Save("1", {.tables = {"w"}}));
  const TestCluster serving(1, Flags());
  const RestoreOptions options = {.weights_only = true, .live = true};
  Must(serving.Connect().Restore("1", options));
  const Table served = Must(serving.Connect().OpenTable("w"));
  EXPECT_TRUE(served.config().optimizer == Optimizer(Sgd()));
  {
    const std::jthread puller([&](const std::stop_token& stop) {
      while (!stop.stop_requested())
        EXPECT_GE(
            std::ranges::min(Rows(served, Range(4000), PullMode::kEvaluation)),
            1);
    });
    for (int step = 2; step <= 4; ++step) {
      Must(trained.Erase(Range(3000, 2000 + step)));
      Must(trained.Assign(Range(4500), Floats(4500, static_cast<float>(step))));
      Must(client_.Save(std::to_string(step), {{"w"}, /*incremental=*/true}));
      Must(serving.Connect().Restore(std::to_string(step), options));
    }
  }
  EXPECT_TRUE(Dump(served) == Dump(trained));
}

TEST_F(CheckpointsTest, AFullDiskFailsTheSaveAndLeavesNothing) {
  Must(AddOne(table_, Range(100)));
  Must(client_.Save("small"));
  Must(table_.Erase(Range(5)));
  Must(AddOne(table_, Range(20'000, 100)));
  rlimit limit = {50'000, RLIM_INFINITY};
  ASSERT_EQ(prlimit(cluster_.server(1).pid(), RLIMIT_FSIZE, &limit, nullptr),
            0);
  EXPECT_FAILS(client_.Save("large", {.incremental = true}), kResourceExhausted,
               "/saves/large/");
  EXPECT_EQ(Must(client_.admin().ListCheckpoints()).size(), 1);

  limit.rlim_cur = RLIM_INFINITY;
  ASSERT_EQ(prlimit(cluster_.server(1).pid(), RLIMIT_FSIZE, &limit, nullptr),
            0);
  Must(client_.Save("large", {.incremental = true}));
  const auto expected = Dump(table_);
  Must(client_.Restore("large"));
  EXPECT_TRUE(Dump(table_) == expected);
}

TEST_F(CheckpointsTest, ServersMustShareTheirDirectory) {
  const TestCluster none(1);
  EXPECT_FAILS(none.Connect().admin().ListCheckpoints(), kFailedPrecondition,
               "no --checkpoint-dir");
  TestCluster apart(2);
  for (const uint32_t shard : {0, 1})
    apart.Restart(shard,
                  {"--checkpoint-dir=" + files_.Path(std::to_string(shard))});
  Must(apart.Connect().CreateTable(Counter("t")));
  EXPECT_FAILS(apart.Connect().Save("a"), kFailedPrecondition, "must share");
}

TEST_F(CheckpointsTest, TheCommands) {
  const auto run = [&](const std::string& arguments) {
    return Shell("SHERWOOD_SERVERS=" + cluster_.addresses() + " sherwood " +
                 arguments);
  };
  EXPECT_TRUE(Ends(run("checkpoints"), 0, "no checkpoints"));
  Must(table_.Assign(Keys{1, 2}, Floats{10, 20}));
  EXPECT_TRUE(Ends(run("save --metadata step=1 --metadata note=a,b=c a"), 0,
                   "note=a,b=c step=1"));
  Must(table_.Erase(Keys{1}));
  EXPECT_TRUE(Ends(run("save --tables t b --incremental"), 0, "Saved 'b'"));
  EXPECT_TRUE(Ends(run("save b"), 1, "exists"));
  EXPECT_TRUE(Ends(run("save c --metadata step"), 2, "NAME=VALUE"));
  EXPECT_EQ(nlohmann::json::parse(
                run("checkpoints --json").output)[1]["tables"][0]["base"],
            "a");
  EXPECT_TRUE(Ends(run("delete-checkpoint a"), 1, "'b' is an increment"));
  EXPECT_TRUE(Ends(run("restore a --weights-only"), 0, "Restored"));
  EXPECT_EQ(Rows(table_, {1, 2}), (Floats{10, 20}));
  EXPECT_TRUE(Ends(run("restore c"), 4, "no checkpoint"));

  const std::string folder = files_.Path("saves/b/");
  const std::string offline = "SHERWOOD_SERVERS=none sherwood ";
  EXPECT_TRUE(Ends(Shell(offline + "verify " + folder), 0, "Verified 'b'"));
  EXPECT_TRUE(Ends(Shell(offline + "export t " + files_.Path("t.csv") +
                         " --from-checkpoint " + folder),
                   0, "1 row"));
  EXPECT_EQ(files_.Read("t.csv"), "key,v0\n2,20.0\n");
  std::filesystem::resize_file(files_.Path("saves/a/manifest"), 60);
  EXPECT_TRUE(
      Ends(Shell(offline + "verify " + folder), 1, "a/manifest is damaged"));
  EXPECT_TRUE(Ends(run("checkpoints"), 0, "a/manifest is damaged"));
  for (const std::string name : {"b", "a"})
    EXPECT_TRUE(Ends(run("delete-checkpoint " + name), 0, "Deleted"));
  EXPECT_TRUE(std::filesystem::is_empty(files_.Path("saves")));
}

}  // namespace
}  // namespace sherwood
