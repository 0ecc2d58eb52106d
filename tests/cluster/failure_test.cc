#include <sys/wait.h>

#include <future>

#include "tests/support/proxy.h"
#include "tests/support/test_cluster.h"

namespace sherwood {
namespace {

// Long enough for what should succeed, on a busy machine.
constexpr ClientOptions kImpatient = {.timeout =
                                          std::chrono::milliseconds(1500)};

TEST(LostReply, ThePushIsRetriedAndAppliesOnce) {
  const TestCluster cluster(1);
  Proxy proxy(cluster.addresses());
  const Table direct = Must(cluster.Connect().CreateTable(Counter("t")));
  const Client client = Must(Client::Connect(proxy.address()));
  const Table table = Must(client.OpenTable("t"));
  const Keys keys = Range(500);

  proxy.swallow_replies = true;
  const PendingPush push = client.PushAsync({{{table, keys, Floats(500, -1)}}});
  WaitUntil([&] { return Rows(direct, keys) == Floats(500, 1); });
  proxy.swallow_replies = false;
  proxy.break_now = true;
  Must(push.Wait());
  // On a busy machine the reply may have got through just before the break.
  WaitUntil([&] { return proxy.breaks > 0; });
  EXPECT_EQ(proxy.breaks, 1);
  EXPECT_EQ(Rows(direct, keys), Floats(500, 1));
}

TEST(LostReply, ManyThreadsCountExactlyThroughBrokenConnections) {
  const TestCluster cluster(2);
  Proxy first(cluster.server(0).address()), second(cluster.server(1).address());
  const Table table =
      Must(Must(Client::Connect(first.address() + "," + second.address()))
               .CreateTable(Counter("t")));
  first.break_one_in = second.break_one_in = 12;
  std::vector<std::future<void>> workers(4);
  for (auto& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (int i = 0; i < 40; ++i) Must(AddOne(table, Range(200)));
    });
  }
  for (auto& worker : workers) worker.get();
  EXPECT_GT(first.breaks + second.breaks, 5);
  EXPECT_EQ(Rows(table, Range(200)), Floats(200, 160));
}

TEST(LostReply, AnUnknownOutcomeCanBeResumedAfterLaterWrites) {
  const TestCluster cluster(1);
  Proxy proxy(cluster.addresses());
  const Table table = Must(Must(Client::Connect(proxy.address(), kImpatient))
                               .CreateTable(Counter("t")));
  const Keys keys = Range(100);
  Receipt pushed, assigned;
  proxy.swallow_replies = true;
  EXPECT_FAILS(table.Assign(keys, Floats(100, 10), &assigned),
               kDeadlineExceeded, proxy.address());
  EXPECT_FAILS(AddOne(table, keys, &pushed), kDeadlineExceeded,
               "unknown how much");
  EXPECT_EQ(pushed.outcome(), Outcome::kUnknown);
  proxy.swallow_replies = false;
  proxy.break_now = true;
  WaitUntil([&] { return !proxy.break_now; });

  Must(AddOne(table, keys));
  Must(pushed.Resume());
  Must(pushed.Resume());
  Must(assigned.Resume());
  EXPECT_EQ(pushed.outcome(), Outcome::kApplied);
  EXPECT_EQ(Rows(table, keys), Floats(100, 12));
}

TEST(DeadServer, CallsFailByTheDeadlineAndSayWhatWasApplied) {
  const TestCluster cluster(2);
  const Table table =
      Must(cluster.Connect(kImpatient).CreateTable(Counter("t")));
  const Key alive = cluster.KeyOn(0), dead = cluster.KeyOn(1);
  cluster.server(1).Stop(SIGKILL);
  const auto pull = TryRows(table, {alive, dead});
  EXPECT_FAILS(pull, kDeadlineExceeded, cluster.server(1).address());
  EXPECT_FAILS(pull, kDeadlineExceeded, "refused");

  Receipt receipt;
  EXPECT_FAILS(AddOne(table, {dead}, &receipt), kDeadlineExceeded,
               "was not applied");
  EXPECT_EQ(receipt.outcome(), Outcome::kNotApplied);
  EXPECT_FAILS(AddOne(table, {alive, dead}, &receipt), kDeadlineExceeded,
               "partly applied");
  EXPECT_EQ(receipt.outcome(), Outcome::kPartlyApplied);
  EXPECT_EQ(Rows(table, {alive})[0], 1);
}

TEST(FrozenServer, APartlyAppliedPushResumesWithoutDoubling) {
  const TestCluster cluster(2);
  const Table table =
      Must(cluster.Connect(kImpatient).CreateTable(Counter("t")));
  Receipt receipt;
  Freeze(cluster.server(1));
  EXPECT_FAILS(AddOne(table, Range(100), &receipt), kDeadlineExceeded,
               cluster.server(1).address() + ": timed out");
  kill(cluster.server(1).pid(), SIGCONT);
  Must(receipt.Resume());
  EXPECT_EQ(Rows(table, Range(100)), Floats(100, 1));
}

class RestartedServer : public testing::TestWithParam<uint32_t> {};
INSTANTIATE_TEST_SUITE_P(Shard, RestartedServer, testing::Values(0, 1));

TEST_P(RestartedServer, IsDataLossUntilAClientAcceptsIt) {
  TestCluster cluster(2);
  const Keys keys = {cluster.KeyOn(GetParam()), cluster.KeyOn(1 - GetParam())};
  const Table strict = Must(cluster.Connect().CreateTable(Counter("t")));
  const Table lenient =
      Must(cluster.Connect({.accept_data_loss = true}).OpenTable("t"));
  Must(AddOne(strict, keys));
  Must(AddOne(lenient, keys));
  cluster.Restart(GetParam());

  EXPECT_FAILS(TryRows(strict, keys), kDataLoss,
               cluster.server(GetParam()).address());
  EXPECT_FAILS(strict.Size(), kDataLoss, "restarted");
  EXPECT_FAILS(cluster.Connect().OpenTable("t"), kDataLoss, "restarted");
  EXPECT_FAILS(cluster.Connect().CreateTable(Counter("t")), kDataLoss,
               "restarted");
  EXPECT_EQ(Must(cluster.Connect().admin().ListTables())[0].missing_shards, 1);

  Must(AddOne(lenient, keys));
  for (int i = 0; i < 5; ++i) Must(AddOne(lenient, {keys[0]}));
  EXPECT_EQ(Rows(lenient, keys), (Floats{6, 3}));
  // The table is back and has seen more writes than before, but not this one's.
  EXPECT_FAILS(TryRows(strict, keys), kDataLoss, "lost writes");
  EXPECT_FAILS(strict.Size(), kDataLoss, "lost writes");
  EXPECT_FAILS(AddOne(strict, {keys[0]}), kDataLoss, "was not applied");
  EXPECT_FAILS(strict.Scan([](const ScanPage&) { return true; }), kDataLoss,
               "lost writes");
}

TEST_P(RestartedServer, LeavesATableThatCanBeDroppedAndMadeAnew) {
  TestCluster cluster(2);
  Must(cluster.Connect().CreateTable(Counter("t")));
  cluster.Restart(GetParam());
  const Client client = cluster.Connect();
  Must(client.admin().DropTable("t"));
  EXPECT_EQ(Rows(Must(client.CreateTable(Counter("t", 2))), Range(10)),
            Floats(20));
}

TEST(LostTable, IsMadeAgainWithItsLatestSettings) {
  TestCluster cluster(1);
  const Client client = cluster.Connect({.accept_data_loss = true});
  const Table table = Must(client.CreateTable(Counter("t")));
  Must(client.admin().AlterTable("t", Sgd{5}));
  cluster.Restart(0);
  Must(AddOne(table, {1}));
  EXPECT_EQ(Rows(table, {1})[0], 5);
}

TEST(LostTable, ItsHandlesGoOnWithTheOneThatTookItsPlace) {
  TestCluster cluster(1);
  const Table old = Must(
      cluster.Connect({.accept_data_loss = true}).CreateTable(Counter("t")));
  for (int restart = 0; restart < 2; ++restart) {
    cluster.Restart(0);
    const Table anew = Must(cluster.Connect().CreateTable(Counter("t")));
    Must(AddOne(anew, {1}));
    if (restart == 1) {
      EXPECT_EQ(Must(old.Size()), 1);
    }
    Must(AddOne(old, {1}));
    EXPECT_EQ(Rows(old, {1})[0], 2);
    EXPECT_EQ(Rows(anew, {1})[0], 2);
  }
  cluster.Restart(0);
  Must(cluster.Connect().CreateTable(Counter("t", 2)));
  EXPECT_FAILS(AddOne(old, {1}), kDataLoss, "dim is 2, not 1");
}

TEST(LostTable, AServerWithOtherSlotsTellsTheClientToConnectAgain) {
  TestCluster cluster(1);
  const Table table = Must(
      cluster.Connect({.accept_data_loss = true}).CreateTable(Counter("t")));
  cluster.Restart(0, {"--slots=512"});
  EXPECT_FAILS(AddOne(table, Range(10)), kFailedPrecondition,
               "--slots 512, so connect again");
}

TEST(Fork, AChildsCallsFailAtOnceAndTheParentGoesOn) {
  const TestCluster cluster(1);
  std::optional<Client> client = cluster.Connect();
  std::optional<Table> table = Must(client->CreateTable(Counter("t")));
  const Floats minus_one = {-1};
  client->PushAsync({{{*table, Keys{1}, minus_one}}});
  Must(client->Flush());

  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    bool all_refused = true;
    for (const absl::Status& status :
         {TryRows(*table, {1}).status(), AddOne(*table, {1}), client->Flush(),
          table->Size().status(),
          client->PushAsync({{{*table, Keys{1}, minus_one}}}).Wait(),
          Client::Connect(cluster.addresses()).status()}) {
      all_refused &= static_cast<bool>(
          Fails(status, absl::StatusCode::kFailedPrecondition, "spawn"));
    }
    table.reset();
    client.reset();
    _exit(all_refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(Rows(*table, {1})[0], 1);
}

TEST(Overload, UnreadRepliesFillTheirBudgetUntilTheyAreRead) {
  const TestCluster cluster(1, {"--request-memory=128MiB"});
  Proxy proxy(cluster.addresses());
  const Table table =
      Must(cluster.Connect(kImpatient).CreateTable(Counter("t", 4096)));
  const Keys keys = Range(250);  // Nearly 4 MiB of rows, and the budget is 64.
  std::vector<Table> hoarders;
  hoarders.reserve(24);
  for (int i = 0; i < 24; ++i)
    hoarders.push_back(
        Must(Must(Client::Connect(proxy.address())).OpenTable("t")));
  proxy.stall_replies = true;
  std::vector<std::future<Floats>> pulls;
  pulls.reserve(hoarders.size() * 2);
  for (size_t i = 0; i < hoarders.size() * 2; ++i)
    pulls.push_back(std::async(std::launch::async,
                               [&, i] { return Rows(hoarders[i / 2], keys); }));

  // They want more than even late replies may hold.
  WaitUntil(
      [&] { return absl::IsDeadlineExceeded(TryRows(table, keys).status()); });
  Must(AddOne(table, {1000}));
  proxy.stall_replies = false;
  for (auto& pull : pulls) EXPECT_EQ(pull.get().back(), 0);
  Rows(Must(cluster.Connect().OpenTable("t")), keys);
}

// Together they ask for far more than the server's request memory.
TEST(Overload, SlowsCallersDownAndLosesNothing) {
  const TestCluster cluster(1, {"--request-memory=128MiB", "--threads=1"});
  const Keys keys = Range(1000);
  std::vector<std::future<void>> workers(24);
  for (auto& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      const Table table =
          Must(cluster
                   .Connect({.timeout = std::chrono::seconds(90),
                             .transport = Transport::kGrpc})
                   .CreateTable(Counter("t", 2048)));
      Must(AddOne(table, keys));
      EXPECT_GE(Rows(table, keys).back(), 1);
    });
  }
  for (auto& worker : workers) worker.get();
  EXPECT_TRUE(Rows(Must(cluster.Connect().OpenTable("t")), keys) ==
              Floats(keys.size() * 2048, 24));
}

}  // namespace
}  // namespace sherwood
